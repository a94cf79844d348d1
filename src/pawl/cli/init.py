"""`pawl init`: makes a workspace."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import AsJson, Description, Input, MaxTokens, Target, Teach, option
from pawl.cli.terminal import progress, say, say_json
from pawl.tasks.checkers.table import SPECS


def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace to make.")],
    data: Annotated[
        Path | None, option("A table or chat log of inputs with their right answers.")
    ] = None,
    env: Annotated[
        str | None,
        option("A Scenario class to draw tasks from. --data then holds transcripts.", "FILE:NAME"),
    ] = None,
    app: Annotated[
        str | None, option("Your own application: a function that returns the answer.", "FILE:NAME")
    ] = None,
    app_command: Annotated[
        str | None, option("Your own application as a command, in any language.", "CMD")
    ] = None,
    prompts: Annotated[
        Path | None, option("The application's prompts: a folder with a file for each.", "DIR")
    ] = None,
    app_file: Annotated[
        list[Path] | None,
        option("A data file or folder that is part of the application. Repeatable."),
    ] = None,
    draw: Annotated[
        int | None,
        option("How many tasks to draw from --env. Default: 1000, or its whole list.", "N"),
    ] = None,
    input: Input = None,
    target: Target = None,
    prompt: Annotated[
        Path | None, option("The system prompt or the template that you run today.")
    ] = None,
    var: Annotated[
        list[str] | None,
        option("A further column that a later template may use. Repeatable.", "COL"),
    ] = None,
    tools: Annotated[
        Path | None, option("Your tools: JSON in OpenAI's form, or a file of Python functions.")
    ] = None,
    schema: Annotated[Path | None, option("A JSON Schema that answers must follow.")] = None,
    adapter: Annotated[Path | None, option("The PEFT adapter that you run today.", "DIR")] = None,
    sealed: Annotated[
        Path | None,
        option("Your own held-out tasks, for the gate alone. Default: a share of --data."),
    ] = None,
    checker: Annotated[
        str | None,
        option(
            f"What scores an answer: {SPECS}. Default: picked from the data.",
            "KIND",
        ),
    ] = None,
    teach: Teach = None,
    specialist: Annotated[str, option("The specialist's name.", "NAME")] = "default",
    description: Description = "",
    max_tokens: MaxTokens = None,
    base: Annotated[
        str | None,
        option(
            "A name on the Hugging Face Hub, or a folder. Default: SmolLM2-135M-Instruct.", "MODEL"
        ),
    ] = None,
    endpoint: Annotated[
        str | None, option("An OpenAI-compatible API to use in place of a base.", "URL")
    ] = None,
    model: Annotated[str | None, option("The model's name at the endpoint.", "NAME")] = None,
    key_env: Annotated[
        str | None, option("The environment variable with the endpoint's key.", "VAR")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32, help="The random seed.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Make a workspace from a file of examples, or from an environment."""
    from pawl.workspace import Workspace

    folder = context.obj / folder
    with Workspace.init(
        folder,
        data,
        env=env,
        app=app,
        app_command=app_command,
        prompts=prompts,
        app_files=app_file or (),
        draw=draw,
        input=input,
        target=target,
        sealed=sealed,
        prompt=prompt,
        variables=var or (),
        tools=tools,
        schema=schema,
        adapter=adapter,
        checker=checker,
        teach=teach,
        specialist=specialist,
        description=description,
        max_tokens=max_tokens,
        base=base,
        endpoint=endpoint,
        model=model,
        key_env=key_env,
        seed=seed,
        progress=progress,
    ) as made:
        status = made.status()
    if as_json:
        say_json({"pair": status.live, "checker": status.checker, "tasks": status.tasks})
    else:
        steps = ["improve --budget 20m"]
        if endpoint and not (app or app_command):
            steps = ["commit --prompt FILE", "improve --pasteable"]
        commands = (f"pawl -C {shlex.quote(str(folder))} {step}" for step in steps)
        say(f"Made {folder}. Next:", "  " + "\n  or ".join(commands))
