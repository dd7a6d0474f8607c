"""One framework's tool loop. It runs in that framework's own environment, and prints the last answer."""

import asyncio
import os
import sys

MODEL, QUESTION = "scripted", "Multiply six by seven."


def bash(command: str, description: str) -> str:
    """Run a shell command."""
    return {"echo russet-$((6*7))": "russet-42"}[command]


def langchain(api):
    from langchain.agents import create_agent

    if api == "ollama":
        from langchain_ollama import ChatOllama

        model = ChatOllama(model=MODEL, validate_model_on_init=True)
    elif api == "messages":
        from langchain_anthropic import ChatAnthropic

        model = ChatAnthropic(model=MODEL, base_url=os.environ["ANTHROPIC_BASE_URL"], streaming=True)
    else:
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(model=MODEL, use_responses_api=api == "responses", streaming=True)
    return create_agent(model, [bash]).invoke({"messages": [("user", QUESTION)]})["messages"][-1].text


async def agents(api):
    import agents as sdk

    sdk.set_tracing_disabled(True)
    sdk.set_default_openai_api("chat_completions" if api == "chat" else "responses")
    sdk.set_default_openai_responses_transport("websocket" if api == "websocket" else "http")
    agent = sdk.Agent(name="Multiplier", model=MODEL, tools=[sdk.function_tool(bash)])
    run = sdk.Runner.run_streamed(agent, QUESTION, auto_previous_response_id=api == "stored")
    async for _ in run.stream_events():
        pass
    return run.final_output


if __name__ == "__main__":
    framework, api = sys.argv[1:]
    print(langchain(api) if framework == "langchain" else asyncio.run(agents(api)))
