"""Made-up images: a bright bar that lies, stands, or runs across."""

import numpy as np

import dpcloak

LABELS = ["lying", "standing", "across"]


def bars(count, seed=0, shape=(8, 8)):
    rng = np.random.default_rng(seed)
    kinds, places = rng.integers(3, size=count), rng.integers(2, 6, size=count)
    down, right = np.indices(shape[:2])
    masks = (
        np.stack([own - places[:, None, None] for own in (down, right, down - right + 4)])[
            kinds, range(count)
        ]
        == 0
    )
    images = masks.reshape(count, *shape[:2], *[1] * (len(shape) - 2)) * 200 + rng.integers(
        40, size=(count, *shape)
    )
    return images.astype(np.uint8), np.array(LABELS)[kinds]


def album(folder, images, labels, people=None, *, declared=True, delta=0.1):
    """A workspace with the table `t`."""
    folder.mkdir(parents=True, exist_ok=True)
    people = np.arange(len(images)) if people is None else people
    np.savez(folder / "t.npz", picture=images, kind=labels, person=people)
    facts = {"picture": {"type": "image", "shape": list(images.shape[1:])}, "person": {"type": "int"}}
    facts["kind"] = {"type": "text"} | ({"values": LABELS} if declared else {})
    (workspace := dpcloak.Workspace(folder)).init(
        {"t": folder / "t.npz"}, person="person", total_epsilon=1e6, total_delta=delta, columns={"t": facts}
    )
    return workspace
