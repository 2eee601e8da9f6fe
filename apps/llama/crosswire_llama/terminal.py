"""Reads a user's messages from a terminal, where pasted lines make one message."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

PASTE_SECONDS = 0.05
"""A line break that more input follows this soon was pasted, not typed."""

_KEYS = KeyBindings()


def messages() -> Iterator[str]:
    """Each message, until Ctrl-D."""
    output = create_output(always_prefer_tty=True)  # Standard output may be a file of replies.
    session = PromptSession[str](
        "> ", multiline=True, prompt_continuation="  ", key_bindings=_KEYS, output=output
    )
    with suppress(EOFError):
        while True:
            yield session.prompt()


@_KEYS.add("escape", "enter")
def _break_line(event: KeyPressEvent) -> None:
    event.current_buffer.insert_text("\n")


@_KEYS.add("enter")
@_KEYS.add("c-j")
def _send_unless_pasted(event: KeyPressEvent) -> None:
    """A terminal with bracketed paste never gets here within a paste. Others send plain keys."""
    if [press.data for press in (*event.previous_key_sequence, *event.key_sequence)] == [*"\r\n"]:
        return
    buffer, message = event.current_buffer, event.current_buffer.document
    _break_line(event)
    broken = buffer.text

    async def send() -> None:
        await asyncio.sleep(PASTE_SECONDS)
        if buffer.text == broken:
            buffer.document = message
            buffer.validate_and_handle()

    event.app.create_background_task(send())
