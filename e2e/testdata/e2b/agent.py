"""An agent of OpenAI's Agents SDK at work in its E2B sandbox. A script stands in for the model."""

import asyncio
import os
import sys

from agents import RunConfig, Runner, set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.items import ToolCallOutputItem
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

for name in "E2B_API_URL", "E2B_SANDBOX_URL":
    if not os.environ.get(name, "").startswith("http://127.0.0.1:"):
        sys.exit(f"{name} must be a gateway on this computer")
set_tracing_disabled(True)  # traces would go to OpenAI

WORKSPACE = Manifest(entries={"add.py": File(content=b"def add(a, b):\n    return a - b\n")})
CHECK = "python3 -B -c 'from add import add; print(\"sum\", add(2, 3))'"


async def turn(commands, **sandbox):
    """Has the model run the commands, and prints the last line of what it is told of each."""
    calls = [[function_call("exec_command", {"cmd": cmd}, call_id=f"call-{i}")] for i, cmd in enumerate(commands)]
    model = ScriptedModel([*calls, [assistant_message("done")]])
    agent = SandboxAgent(name="fixer", model=model, default_manifest=WORKSPACE, capabilities=[Shell()])
    result = await Runner.run(agent, "Fix add.py", run_config=RunConfig(sandbox=SandboxRunConfig(**sandbox)))
    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            print(item.output.strip().splitlines()[-1])


async def main():
    client = E2BSandboxClient()
    options = E2BSandboxClientOptions(sandbox_type="e2b", timeout=600, pause_on_exit=True)
    session = await client.create(manifest=WORKSPACE, options=options)
    async with session:
        await turn([CHECK, "sed -i s/-/+/ add.py && echo edited"], session=session)
    resumed = await client.resume(session.state)
    print("same sandbox", resumed.state.sandbox_id == session.state.sandbox_id)
    async with resumed:
        await turn([CHECK], session=resumed)


asyncio.run(main())
