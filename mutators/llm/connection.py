"""From the options to the models."""

from ...conf import LlmConfig
from .command import Command
from .hosted import Hosted
from .models import Model


def connect(config: LlmConfig) -> dict[str, Model]:
    """The configured models, by name. Raises UsageError. Nothing is sent yet."""
    names = [name for name, _ in config.endpoints]
    models: list[Model] = [
        Hosted(name if names.count(name) == 1 else f"{name}@{server}", name, server, config)
        for name, server in config.endpoints
    ]
    return {model.name: model for model in models + ([Command(config)] if config.command else [])}
