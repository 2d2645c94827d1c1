"""`fumehood mcp`, with the official client."""

import asyncio
import base64

from conftest import FUMEHOOD
from mcp import ClientSession, StdioServerParameters, stdio_client

PRIVILEGED = '{"image": "debian", "runArgs": ["--privileged"]}'


def talk(options, *calls):
    async def session():
        server = StdioServerParameters(command=FUMEHOOD, args=["mcp", *map(str, options)])
        async with stdio_client(server) as streams, ClientSession(*streams) as client:
            await client.initialize()
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, *[await client.call_tool(name, arguments) for name, arguments in calls]

    return asyncio.run(session())


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def python(code, **more):
    return "run", {"language": "python", "code": code, **more}


def test_code_runs_and_plots_come_back_as_images():
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\n"
    tools, plain, shown, saved, failed, flood = talk(
        ["--preload", "matplotlib.pyplot"],
        python("print(input()); open('a.csv', 'w').write('x,y')", stdin="hello", fetch=["a.csv"]),
        python(plot + "plt.show()"),
        python(plot + "plt.savefig('own.png')"),
        python(plot + "1 / 0"),
        python("print('a' * 999_999, 'end')"),
    )
    assert sorted(tools) == ["audit", "run"] and "no network" in tools["run"].description
    assert not plain.is_error and "hello" in text(plain) and "x,y" in text(plain)
    for result in (shown, saved):
        (image,) = [block for block in result.content if block.type == "image"]
        assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(
            b"\x89PNG"
        )
    assert failed.is_error and "line 3" in text(failed)
    assert len(text(flood)) < 40_000 and text(flood).endswith("end\n")


def test_the_model_cannot_widen_the_policy(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("decoy")
    read = python(f"print(open('{secret}').read())")
    _, denied, *refused = talk(
        ["--memory", "64m"],
        read,
        python(read[1]["code"], read=[str(secret)]),
        python(read[1]["code"], policy="agent"),
        python("", limits={"memory": "1g"}),
        python("", fetch=[str(secret)]),
    )
    assert denied.is_error and "FileNotFoundError" in text(denied)
    assert all(it.is_error and "exited" not in text(it) for it in refused)
    tools, granted = talk(["--read", secret], read)
    assert "decoy" in text(granted) and str(secret) in tools["run"].description


def test_an_audit_reads_only_what_the_policy_grants(tmp_path):
    (tmp_path / ".devcontainer.json").write_text(PRIVILEGED)
    by_path = "audit", {"path": str(tmp_path)}
    _, denied, inline = talk([], by_path, ("audit", {"files": {".devcontainer.json": PRIVILEGED}}))
    assert denied.is_error and "privileged" not in text(denied)
    _, granted, by_default = talk(["--workspace", tmp_path], by_path, ("audit", {}))
    for result in (inline, granted, by_default):
        assert not result.is_error and "high[privileged" in text(result)
