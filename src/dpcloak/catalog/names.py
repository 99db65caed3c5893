"""What a column's name suggests about its values."""

import re

from dpcloak.catalog.model import Type, name_key

_PERSONAL_NAMES = re.compile(
    r"((first|last|full|sur|given|family|middle|maiden|user|customer|client|patient|employee|student|contact|nick)_?)?name"
    r"|(vor|nach)name|nom|pr[eé]nom|nombre|apellidos?|dob|date_?of_?birth|birth_?(date|day)"
    r"|(.*_)?(e_?mail|phone|telephone|mobile|ssn|passport|iban|address|street|ip)(_?(address|number|no))?"
    r"|(.*_)?(comments?|notes?|remarks?)"
)
_IDENTIFIERS = re.compile(r"(row_?|record_?)?id|(.*_)?(uuid|guid|free_?text|description|message)")
_PERSONS_KEYS = re.compile(
    r"(user|customer|cust|client|patient|person|member|employee|student|subject|respondent|participant|account)"
    r"_?(id|no|number|key)|user|customer|patient|person|ssn|mrn|nhs(_?(no|number))?"
)


def seems_a_persons_key(name: str) -> bool:
    return bool(_PERSONS_KEYS.fullmatch(name_key(name).replace("-", "_")))


def seems_personal(name: str) -> bool:
    return bool(_PERSONAL_NAMES.fullmatch(name_key(name).replace("-", "_")))


def seems_identifying(name: str, kind: Type) -> bool:
    """Whether hardly any two people are likely to share a value."""
    return kind in (Type.TEXT, Type.INT) and (
        seems_personal(name) or bool(_IDENTIFIERS.fullmatch(name_key(name)))
    )
