"""The model's script. The last `@@verb count rest` in the prompt says what it does."""

import json
import os
import re
import time

from support.model import Reply, call, say
from support.model_streams import STREAMS

PIECE = "a line.\n"  # of a call's arguments
PAGE = "word " * 200
SECTION = (
    "## A heading\n\nSome **bold** words, a `name` and a [link](https://example.com), in a sentence that goes on.\n\n"
    "- one item\n- another\n\n```python\ndef rate(order):\n    return order.total * 2\n```\n\n"
    "| name | size |\n|---|---|\n| heron | 90 |\n\n"
)
_PAUSES = {"say": 0, "slow": 0.01, "idle": 1}  # seconds between pieces


def obey(request):
    verb, count, rest = re.findall(r"@@(\w+) (\d+) ?(.*)", request.since("@@")[0].text)[-1]
    count, results = int(count), request.results("@@")
    done = len(results)
    if verb in _PAUSES:
        return Reply(["word "] * count, pause=_PAUSES[verb])
    if verb == "pages":
        return Reply([PAGE] * count)
    if verb == "markdown":
        return Reply([SECTION] * count + ["Finis"])
    if verb == "steps":
        if done < count:
            return call("read_file", path=os.path.join(rest, f"{done}.txt"))
        return say(f"word {sum(f'needle{step}x' in text for step, text in enumerate(results))}")
    if verb == "repeat" and done < count:  # no two calls are alike, or the turn would be stopped for going in circles
        return call(rest, steps=[{"content": f"step {done}", "status": "pending"}])
    if verb == "fan" and not done:
        return Reply(calls=[("subagent", {"prompt": f"@@{rest}"})] * count)
    if verb == "call":
        return say(results[0]) if done else Reply(calls=[tuple(json.loads(rest))])
    if verb == "write" and not any(item.kind in ("assistant", "call") for item in request.since("@@")):
        return _write_in_pieces(request, count)
    if verb == "ponder" and not done:
        time.sleep(count)
        return call("write_file", path=rest, content="done")
    if verb == "measure":
        return say(f"{len(request.raw)}")
    return say(f"word {done}")


def calling(tool, **arguments):
    """A prompt that is answered with the result of this call."""
    return f"@@call 1 {json.dumps([tool, arguments])}"


def _write_in_pieces(request, count):
    def cut(text):
        size = len(json.dumps(PIECE)) - 2
        return [text[at : at + size] for at in range(0, len(text), size)]

    arguments = json.dumps({"path": "written.txt", "content": PIECE * count})
    if not request.tools:
        return Reply(cut(f'<tool_call>{{"name": "write_file", "arguments": {arguments}}}</tool_call>'))
    # The tests' model streams arguments in two halves. Each of those events is a pattern for many small ones.
    stream = []
    for frame in STREAMS[request.api](Reply(calls=[("write_file", arguments)])):
        for half in arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]:
            before, found, after = frame.partition(json.dumps(half).encode())
            if found:
                pieces = cut(half)
                frames = {piece: before + json.dumps(piece).encode() + after for piece in set(pieces)}
                stream += map(frames.get, pieces)
                break
        else:
            stream.append(frame)
    return Reply(raw=[b"".join(stream[at : at + 64]) for at in range(0, len(stream), 64)])
