"""The rules in which the protocols differ. docs/protocols.md states them in words."""

from dataclasses import dataclass

from mmsgg.errors import InputError

KS = (20, 50, 100)
MIN_IOU = 0.5
TASKS = ("sgdet", "sgcls", "predcls")


@dataclass(frozen=True)
class Protocol:
    """One reference evaluator's rules."""

    name: str
    # Entities are compared by mask, not by box.
    masks: bool = False
    # A true triplet that is listed twice counts once.
    distinct_truth: bool = False
    # Overlapping masks are merged first, and an IoU of exactly MIN_IOU is too little.
    one_mask_per_object: bool = False
    # R allows two predicates per pair, and AP is computed.
    open_images: bool = False


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("vg"),
        Protocol("oiv6", open_images=True),
        Protocol("psg", masks=True, distinct_truth=True),
        Protocol("psg-strict", masks=True, one_mask_per_object=True),
    )
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"unknown protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
