"""The state of one attachment, with no I/O. Frames are derived from it, so a new connection resends by itself."""

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from . import _codec, _retry, models
from ._frames import MAX_DATA, Frame
from .errors import BerthError, ProtocolError, from_problem, refusal
from .events import Event, Exit, Gap, Output, Position, Resized, Screen, Stream


class Unread:
    """Events that the user has yet to take. Credit bounds output; the others cost none, so they are merged."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.output_bytes = 0

    def push(self, event: Event) -> None:
        if isinstance(event, Output):
            self.output_bytes += len(event.data)
            self.events.append(event)
            return
        if isinstance(event, Screen):
            self.events = deque(old for old in self.events if not isinstance(old, Screen))
        tail: list[Event] = [event]
        while self.events and not isinstance(self.events[-1], Output):
            tail.insert(0, self.events.pop())
        # Of those since the last output, keep a gap for each stream, the last size, and the size of a screen.
        kept: list[Event] = []
        for new in tail:
            for i, old in reversed(list(enumerate(kept))):
                if isinstance(new, Gap) and isinstance(old, Gap) and old.stream == new.stream:
                    new = replace(new, missed=old.missed + new.missed)
                    del kept[i]
                elif isinstance(new, Resized) and isinstance(old, Screen):
                    break
                elif isinstance(new, Resized) and isinstance(old, Resized):
                    del kept[i]
            kept.append(new)
        self.events += kept

    def pop(self) -> Event:
        event = self.events.popleft()
        if isinstance(event, Output):
            self.output_bytes -= len(event.data)
        return event


@dataclass(eq=False)
class Signal:
    name: str
    sent: bool = False
    answered: bool = False
    error: BerthError | None = None


@dataclass
class Wire:
    """The part of a channel that lasts for one connection."""

    number: int = 0  # zero until start or attach is sent
    attached: bool = False
    credit: int = 0  # granted and unspent
    sent: int = 0  # the offset of the next input
    close_sent: bool = False
    resize_due: bool = False


class Channel:
    def __init__(
        self, process_id: str, request: dict[str, Any] | None, window: int, screen: bool, position: Position | None
    ) -> None:
        self.id = process_id
        self._request = request  # None if the process exists
        self._window = window
        self._screen = screen
        pipe = (request or {}).get("pipe") or {}
        self._writer: str = pipe.get("writer") or _codec.random_name("w")
        self._refusals = 0

        self.wire = Wire()
        self.process: models.Process | None = None  # once attached has come, on some connection
        self.ended: BerthError | None = None
        self.exited = False

        self.unread = Unread()
        self._resumed = position is not None
        self._position = replace(position) if position else Position()
        self._screen_due = False

        self.input = bytearray()  # unacknowledged
        self._acked = 0  # the offset of input[0]
        self.input_closed = False
        self.input_error: BerthError | None = None

        self.size: models.Size | None = None
        self.size_wanted = False  # asked for, and not yet seen in force
        self.signals: list[Signal] = []

    def end(self, cause: BerthError) -> None:
        self.ended = self.ended or cause
        self.input.clear()

    def disconnected(self) -> None:
        self.wire = Wire()
        while self.signals and self.signals[0].sent:
            self._answer_signal(refusal(502, "interrupted", "the connection was cut; the signal may have arrived"))

    def opening(self, number: int, generation: int, read_only: bool) -> Frame:
        """Returns the frame that starts the process, attaches to it, or resumes at the last byte."""
        self.wire = Wire(number=number, credit=self._window - self.unread.output_bytes)
        frame: Frame = {"channel": number, "screen": self._screen, "writer": self._writer, "credit": self.wire.credit}
        if self.size and not read_only:
            frame |= {"size": asdict(self.size), "passive": not self.size_wanted}
        if (self.process or self._resumed) and not self._screen_due:
            frame["from"] = asdict(self._position)
        if self._request is None or self.process:
            return {"type": "attach", "id": self.id, **frame}
        request = dict(self._request)
        # A second start must not run in a machine that has forgotten the first.
        self._request["generation"] = request.get("generation") or generation
        return {"type": "start", "request": request, **frame}

    def due(self) -> list[Frame]:
        """Returns what is to be sent, as sent. Nothing is until attached shows that the generation is the same."""
        return [{**frame, "channel": self.wire.number} for frame in self._due()] if self.wire.attached else []

    def _due(self) -> Iterator[Frame]:
        wire = self.wire
        for signal in self.signals:
            if not signal.sent:
                signal.sent = True
                yield {"type": "signal", "signal": signal.name}
        if wire.resize_due and self.size:
            wire.resize_due = False
            yield {"type": "resize", "size": asdict(self.size)}
        if (room := self._window - self.unread.output_bytes - wire.credit) >= max(self._window // 4, 1):
            wire.credit += room
            yield {"type": "credit", "credit": room}
        if self.input_error:
            return
        offset = max(wire.sent, self._acked)
        if data := self.input[offset - self._acked : offset - self._acked + MAX_DATA]:
            wire.sent = offset + len(data)
            yield {"type": "input", "offset": offset, "data": data}
        elif self.input_closed and not wire.close_sent:
            wire.close_sent = True
            yield {"type": "close_input"}

    def receive(self, frame: Frame) -> None:
        """Applies one frame. An error that it raises ends the connection."""
        offset = frame.get("offset", 0)
        match frame["type"]:
            case "attached":
                self._attached(_codec.decode(models.Process, frame.get("process")), offset)
            case "stdout" | "stderr":
                self._output(Output(frame["type"], offset, frame["data"]))
            case "screen":
                self._position.stdout, self._screen_due = offset, False
                self.unread.push(Screen(offset, frame["data"]))
            case "gap":
                stream: Stream = "stderr" if frame.get("stream") == "stderr" else "stdout"
                setattr(self._position, stream, offset)
                self._screen_due = bool(self._screen and self.process and self.process.pty)
                self.unread.push(Gap(stream, offset, frame.get("missed", 0)))
            case "size":
                size = _codec.decode(models.Size, frame.get("size"))
                self.size_wanted = self.size_wanted and size != self.size
                self.unread.push(Resized(size))
            case "ack":
                self._acknowledge(offset)
            case "signaled":
                self._answer_signal(None)
            case "exit":
                self.process, self.exited = _codec.decode(models.Process, frame.get("process")), True
                self.unread.push(Exit(self.process))
                self.end(refusal(409, "process_ended", f"process {self.id} has ended"))
            case "error":
                self._problem(frame)

    def _attached(self, process: models.Process, accepted: int) -> None:
        if self.process is None:
            self._position.generation = process.generation
            self._screen_due = self._screen and not self._resumed and process.pty is not None
        # The server cannot check an attach that asked for a screen instead of a position.
        if process.generation != self._position.generation:
            detail = f"the session was restarted, restored or rolled back; attach to {self.id} afresh"
            self.end(refusal(409, "generation_changed", detail))
            return
        self.process, self.wire.attached = process, True
        self._acknowledge(accepted)

    def _output(self, output: Output) -> None:
        expected, size = getattr(self._position, output.stream), len(output.data)
        if output.offset != expected:
            raise ProtocolError(f"the gateway sent {output.stream} of {self.id} at {output.offset}, not {expected}")
        if size > self.wire.credit:
            raise ProtocolError(f"the gateway sent {size} bytes of {self.id} on a credit of {self.wire.credit}")
        if size:
            setattr(self._position, output.stream, expected + size)
            self.wire.credit -= size
            self.unread.push(output)

    def _acknowledge(self, offset: int) -> None:
        if self.input_error or offset <= self._acked:
            return
        if offset > self._acked + len(self.input):
            raise ProtocolError(f"the gateway acknowledged input to {self.id} that was never written")
        del self.input[: offset - self._acked]
        self._acked = offset

    def _answer_signal(self, error: BerthError | None) -> None:
        if self.signals and self.signals[0].sent:
            signal = self.signals.pop(0)
            signal.answered, signal.error = True, error

    def _problem(self, frame: Frame) -> None:
        """One that waiting may mend ends the connection, because the next attaches and resends safely."""
        error = from_problem(_codec.decode(models.Problem, frame.get("problem")))
        if not frame.get("closed") and frame.get("signal"):
            self._answer_signal(error)
        elif not frame.get("closed") and error.code in ("input_closed", "process_ended"):
            self.input.clear()
            self.input_error = error
        elif _retry.transient(error) and (self.process or self._refusals + 1 < _retry.ATTEMPTS):
            self._refusals += 1
            raise error
        else:
            self.end(error)
