"""Disorderly transcripts: rewinds, late results, replayed lines, compactions and sub-agents."""

import random

from formats.claude_code.transcript_lines import attachment, boundary, prompt, reply, result, use


def random_lines(seed, count=70):
    chance = random.Random(seed)
    lines, uuids, calls = [prompt("n0", None)], ["n0"], []
    for number in range(1, count):
        uuid, time = f"n{number}", f"2026-03-02T09:{number // 60:02}:{number % 60:02}.000Z"
        parent = chance.choice(uuids[-chance.choice([1, 1, 1, 1, 1, 5, count]) :])
        match chance.randrange(16):
            case 0 | 1 | 2:
                line = prompt(uuid, parent)
            case 3 | 4:
                line = reply(uuid, parent, out=number, stop=chance.choice(["end_turn", None]))
            case 5 | 6:
                calls.append((uuid, f"call{number}"))
                arguments = {"file_path": chance.choice("abc"), "content": uuid, "subject": uuid}
                tool = chance.choice(["Write", "TaskCreate"])
                line = use(uuid, parent, calls[-1][1], tool, arguments, id=f"m{number // 4}")
            case 7 | 8 if calls:
                above, call_id = calls.pop(chance.randrange(len(calls)))
                line = result(uuid, above, call_id, error=chance.random() < 0.2)
            case 9:
                line = boundary(uuid, parent, uuids[-2:])
            case 10:
                earlier = chance.choice(lines)
                is_renamed = "uuid" in earlier and chance.random() < 0.5
                lines.append(earlier | {"uuid": uuid} if is_renamed else earlier)
                uuids += [uuid] * is_renamed
                continue
            case 11:
                cost = {"type": "cost-state", "totalCostUSD": number / 8}
                title = {"type": "summary", "leafUuid": parent, "summary": uuid}
                lines.append(chance.choice([cost, title, {"type": "oven-timer"}]))
                continue
            case 12:
                name = chance.choice([f"s{number}", parent])
                lines.append(prompt(name, None, isSidechain=True, agentId=chance.choice("xy")))
                continue
            case _:
                line = attachment(uuid, parent)
        lines.append(line | {"timestamp": time})
        uuids.append(uuid)
    return lines
