"""A structured request to an LLM: its messages, its reply schema, and the parsing of its reply."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from faithful_core.errors import format_validation_error
from faithful_core.hashing import hash_file
from faithful_core.images import encode_data_url
from faithful_core.reasoning import strip_reasoning
from judges.llm.errors import InvalidReplyError

Message = dict[str, Any]

_MAX_IMAGE_SIDE = 2000  # within every provider's limit
_MAX_IMAGE_URL_LENGTH = 5_000_000  # Anthropic's limit, on the base64 text
_JPEG_QUALITIES = (95, 75, 50)  # at the lowest, even noise is within the limit


@dataclass(frozen=True)
class Request[Reply: BaseModel]:
    """A request for one typed reply.

    Attributes:
        instructions: The system prompt. It comes first, so that servers can cache the prefix.
        data: The input. It is sent as JSON, which keeps it separate from the instructions.
        reply_type: The model of the reply. Its schema, docstrings included, is in the cache key.
        image: An image to send with `data`.
        check_reply: Raises `InvalidReplyError` for a reply that matches the schema but not `data`.
    """

    instructions: str
    data: Mapping[str, Any]
    reply_type: type[Reply]
    image: Path | None = None
    check_reply: Callable[[Any], None] | None = None

    def get_cache_key_fields(self) -> list[Any]:
        """Return everything in this request that can affect the reply."""
        image_hash = hash_file(self.image) if self.image else None
        return [self.instructions, self.data, _get_schema_text(self.reply_type), image_hash]

    def get_strict_schema(self) -> dict[str, Any]:
        """Return OpenAI's strict `json_schema`: every field is required, and no other allowed."""
        return _build_strict_schema(self.reply_type)

    def build_messages(self, *, include_schema: bool) -> list[Message]:
        """Build the chat messages. Use `include_schema` if the server does not enforce it."""
        instructions = f"{self.instructions}\n\nReply with one JSON object and nothing else."
        if include_schema:
            instructions += f" It follows this schema: {_get_schema_text(self.reply_type)}"
        text = json.dumps(self.data, ensure_ascii=False, separators=(",", ":"))
        content: str | list[Message] = text
        if self.image:
            image_part = {
                "type": "image_url",
                "image_url": {"url": _encode_image_within_limit(self.image)},
            }
            content = [image_part, {"type": "text", "text": text}]
        return [{"role": "system", "content": instructions}, {"role": "user", "content": content}]

    def parse_reply(self, text: str) -> Reply:
        """Parse a reply that is JSON, or ends in its only code block. Prose is never searched."""
        text = text.strip()
        if not text.startswith("{"):
            text = strip_reasoning(text)
        if not text.startswith("{") and text.count("```") == 2 and text.endswith("```"):
            text = text.split("```")[1].removeprefix("json")
        try:
            reply = self.reply_type.model_validate_json(text)
        except ValidationError as error:
            raise InvalidReplyError(format_validation_error(error)) from None
        # A response may imitate a verdict, and the model may quote it.
        if any(isinstance(value, str) and text.strip() in value for value in self.data.values()):
            raise InvalidReplyError("it was copied from the material")
        if self.check_reply:
            self.check_reply(reply)
        return reply


AnyRequest = Request[BaseModel]


def serialize_schema(schema: Mapping[str, Any]) -> str:
    """Serialize `schema` without pydantic's titles, which repeat the names and cost tokens."""

    def remove_title(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("title"), str):  # a property that is named "title" is a dict
            del node["title"]
        return node

    return json.dumps(
        json.loads(json.dumps(schema), object_hook=remove_title), separators=(",", ":")
    )


@cache
def _get_schema_text(reply_type: type[BaseModel]) -> str:
    return serialize_schema(reply_type.model_json_schema())


@cache
def _build_strict_schema(reply_type: type[BaseModel]) -> dict[str, Any]:
    def make_strict(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "object" and "properties" in node:
            node |= {"required": list(node["properties"]), "additionalProperties": False}
        return node

    schema = json.loads(_get_schema_text(reply_type), object_hook=make_strict)
    return {"schema": schema, "name": reply_type.__name__, "strict": True}


def _encode_image_within_limit(path: Path) -> str:
    for quality in _JPEG_QUALITIES:
        if (
            len(url := encode_data_url(path, _MAX_IMAGE_SIDE, quality, subsampling=0))
            <= _MAX_IMAGE_URL_LENGTH
        ):
            break
    return url
