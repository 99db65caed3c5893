"""`dpcloak demo`."""

import sys
import tempfile
import threading
import webbrowser
from pathlib import Path

from dpcloak import demo
from dpcloak.answer import price_line
from dpcloak.cli.answers import print_answers
from dpcloak.cli.options import Format, note, opened
from dpcloak.cli.serving import require_server
from dpcloak.errors import BudgetExceeded


def tour(folder: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, opened(folder or Path(scratch), local=True) as workspace:
        demo.write_workspace(folder or Path(scratch))
        workspace.init()
        total = workspace.budget()["epsilon"]["total"]
        print(f"{demo.CREDIT}\nEach row is one person. All answers together may cost ε = {total:g}.")
        for question, sql, epsilon in demo.QUESTIONS:
            quoted = sql.replace("\n", "\n    ")
            print(f'\n{question}\n$ dpcloak query --epsilon {epsilon} "{quoted}"\n', flush=True)
            try:
                answer = workspace.query(sql, epsilon=epsilon)
            except BudgetExceeded as refusal:
                print(f"Refused. {refusal}")
                break
            print_answers([answer], Format.TABLE)
            print(price_line(answer.receipt))
            left = workspace.budget()["epsilon"]["left"]
            filled = round(30 * left / total)
            print(f"Budget left: {'█' * filled}{'░' * (30 - filled)} ε = {left:g} of {total:g}")
    sys.stdout.flush()
    if folder:
        note(f"\nThe workspace is in {folder}, with a little budget left. See `dpcloak ledger -w {folder}`.")
    else:
        note("\nFor your own data: dpcloak init FILE --person COLUMN --total-epsilon 10")


def served(folder: Path | None, port: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, opened(folder or Path(scratch), local=True) as workspace:
        require_server()
        from dpcloak.server.run import serve

        demo.write_workspace(folder or Path(scratch))
        workspace.init()
        analyst, owner = workspace.analysts.add("guest", epsilon=2), workspace.analysts.new_owner_token()

        def announce(url: str) -> None:
            print(
                f"{demo.CREDIT}\n\nAs an analyst: {url}/#token={analyst}\nAs the owner:  {url}/#token={owner}",
                flush=True,
            )
            if sys.stdout.isatty():
                threading.Thread(
                    target=webbrowser.open, args=[f"{url}/#token={analyst}"], daemon=True
                ).start()

        serve(workspace, "127.0.0.1", port, None, announce)
