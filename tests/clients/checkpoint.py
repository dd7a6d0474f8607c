"""A checkpoint that calls whichever known tool it is offered, then says whether the result is right."""

import json

from tests.conformance import scripted

MODEL = "scripted"
QUESTION = "Multiply six by seven."
COMMAND = "echo russet-$((6*7))"
RESULT = "russet-42"  # In no prompt until the command has really run.
SUCCESS = "The command printed the answer."
CALLS = {"exec_command": {"cmd": COMMAND}, "bash": {"command": COMMAND, "description": "Multiply"}}

# Without the question the template is the family's own, which Russet probes when it loads the model.
_CUE = """\
{%%- set offered = (tools or []) | map(attribute='function.name') | select('in', %(names)s) | list -%%}
{%%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | list -%%}
{%%- set cue = '' if '%(question)s' not in rendered
    else ('success' if '%(result)s' in results[-1] else 'failure') if results
    else offered[0] if offered else 'chatter' -%%}"""


def call(name, arguments):
    body = json.dumps({"name": name, "arguments": arguments})
    return f"<think>\nRun it.\n</think>\n\nOne moment.\n<tool_call>\n{body}\n</tool_call>"


def build(folder):
    outputs = {"success": SUCCESS, "failure": "The result is wrong.", "chatter": "No tool that I know."}
    outputs |= {name: call(name, arguments) for name, arguments in CALLS.items()}
    return with_cue(folder, outputs, _CUE % {"names": list(CALLS), "question": QUESTION, "result": RESULT})


def with_cue(folder, outputs, cue):
    """`cue` is Jinja that sets the variable of that name to a key of `outputs`."""
    cases = [{"id": name, "output": output, "split": "bytes"} for name, output in outputs.items()]
    scripted.build("hermes", cases, folder)
    template = folder / "chat_template.jinja"
    lines = template.read_text().splitlines()
    template.write_text("\n".join(cue if line.startswith("{%- set cue") else line for line in lines))
    return folder
