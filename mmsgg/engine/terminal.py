"""Keeps a run's terminal to its progress. The log file has everything."""

import logging

# Hundreds of lines that would bury the progress.
FILE_ONLY = (
    "\n---",
    "Config:",
    "Hooks will be",
    "Distributed training is not used",
    "Exp name:",
    "paramwise_options",
    '"FileClient"',
    '"HardDiskBackend"',
    "The prefix is not set",
    "No pre-trained weights for",  # Swin says so before `model.pretrained` is applied.
)


def quieten_terminal(logger: logging.Logger) -> None:
    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(_is_for_terminal)


def _is_for_terminal(record: logging.LogRecord) -> bool:
    message = str(record.msg)
    return not message.startswith(FILE_ONLY) and "is skipped since its requires_grad" not in message
