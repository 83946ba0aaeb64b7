"""Prints configuration.md from the typed configs: python docs/write_configuration.py"""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from edge_client.detection.options import DetectOptions
from edge_client.ingest.labelling.rules import Rule, RuleSet
from fedids.provisioning.federation_file import EdgeEntry, Federation, GatewayEntry
from shared_models.config.read_options import ReadOptions
from shared_models.config.settings import Settings
from simulations.comparison.plan import CompareOptions, Study
from simulations.config import SimulationConfig

INTRODUCTION = """\
# Configuration

Every option is also a key of one YAML file, and a keyword of the Python functions. Flags win over
the file, and `--set` takes any key. A dot means nesting:

```sh
fedids simulate run.yaml --rounds 5 --set train.learning_rate=0.01
```

```yaml
data: flows/*.csv
out: runs/first
train: {learning_rate: 0.01}
```

Relative paths start at the current folder. The defaults are those of the `default` preset, and
[models.md](../research/models.md#presets) lists what `paper` changes.
`docs/write_configuration.py` generates this page.
"""


def rows(form: type[BaseModel], without: set[str], prefix: str = "") -> Iterator[str]:
    for name, field in form.model_fields.items():
        kind = field.annotation
        if name in without or name == "format_version":
            continue
        if isinstance(kind, type) and issubclass(kind, BaseModel) and not field.description:
            yield from rows(kind, set(), f"{prefix}{name}.")
            continue
        text = " ".join((field.description or Settings.model_fields[name].description).split())
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        if any(f"`{choice}`" not in text for choice in choices) and len(choices) > 1:
            text += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
        default = "required" if field.is_required() else ""
        if not field.is_required() and not isinstance(field.default, BaseModel):
            default = f"`{json.dumps(to_jsonable_python(field.default))}`".replace('"', "")
        yield f"| `{prefix}{field.alias or name}` | {default} | {text} |"


def page() -> str:
    training, reading = set(Settings.model_fields), set(ReadOptions.model_fields)
    sections = {
        "## Simulation": rows(SimulationConfig, training | reading),
        "## Reading files": rows(ReadOptions, {"features"}),
        "### A rules file": rows(RuleSet, set()),
        "### A rule": rows(Rule, set()),
        "## Training settings": rows(Settings, set()),
        "## Comparison": rows(CompareOptions, set()),
        "### A study": rows(Study, set()),
        "## The detector": rows(DetectOptions, set()),
        "## federation.yaml": rows(Federation, set()),
        "### A gateway": rows(GatewayEntry, set()),
        "### An edge\n\nAn edge also takes the keys for reading files.": rows(EdgeEntry, reading),
    }
    head = "| Key | Default | Meaning |\n|---|---|---|"
    tables = (
        f"\n{title}\n\n{head}\n" + "\n".join(lines) + "\n" for title, lines in sections.items()
    )
    return INTRODUCTION + "".join(tables)


if __name__ == "__main__":
    print(page(), end="")
