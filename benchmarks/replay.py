"""A peer that answers the prompt "N" with N small events, as fast as the client reads."""

import json
import sys


def frame(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}, separators=(",", ":")).encode() + b"\n"


def turn(request_id, session_id, count):
    def event(type, seq, **data):
        body = {"type": type, "seq": seq, "time": 1798892655618 + seq, "data": data}
        return frame(method="session.event", params={"sessionId": session_id, "event": body})

    def status(status):
        return frame(method="session.status", params={"sessionId": session_id, "status": status})

    def small(seq):
        step = {"turn": 1, "step": seq // 3}
        if seq % 3 == 1:
            return event("tool/call", seq, **step, callId=f"c{seq}", name="ls", arguments="{}")
        return event("step/end" if seq % 3 else "step/start", seq, **step)

    answer = {"role": "assistant", "content": [{"type": "text", "text": "Hello."}]}
    return b"".join(
        [
            event("agent/inbox/spliced", 0, target="next-turn", start=0, inserted=[{"id": "m"}]),
            status("running"),
            event("turn/start", 1, turn=1),
            frame(id=request_id, result={"messageId": "m"}),
            *map(small, range(2, count + 2)),
            event("assistant/message", count + 2, message=answer),
            event("turn/end", count + 3, turn=1, reason={"kind": "completed"}),
            status("idle"),
        ]
    )


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if request["method"] == "session/prompt":
            params = request["params"]
            data = turn(request["id"], params["sessionId"], int(params["contentBlocks"][0]["text"]))
        else:
            info = {"serverInfo": {"name": "replay", "version": "0"}}
            data = frame(id=request["id"], result=info)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        if request["method"] == "shutdown":
            break
