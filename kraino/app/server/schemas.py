"""The API's request and response schemas. The page at /docs shows these descriptions."""

from typing import Annotated

from fastapi import UploadFile
from pydantic import BaseModel, Discriminator, Field, Tag, field_validator

from kraino.app.server.guards import MAX_UPLOAD_BYTES
from kraino.app.server.service import MAX_PIXELS
from kraino.data.answers import split_items
from kraino.data.questions import MAX_WORDS

MAX_QUESTION_CHARACTERS = 1000
MAX_QUESTIONS, MAX_CHOICES, MAX_TOP = 20, 100, 20

_QUESTION_HELP = (
    f"At most {MAX_WORDS} words and {MAX_QUESTION_CHARACTERS:,} characters. "
    f"Up to {MAX_QUESTIONS} questions get an array of replies, in order:"
)
_CHOICES_HELP = f"Each answer is one of these. At most {MAX_CHOICES}."
_IMAGE_ID_HELP = "Names the image in further questions."
_INSTANCE_ID_HELP = "Changes when the server restarts, perhaps with another model."

_Text = Annotated[str, Field(min_length=1, max_length=MAX_QUESTION_CHARACTERS)]
_Questions = Annotated[list[_Text], Field(min_length=1, max_length=MAX_QUESTIONS)]
_Choices = Annotated[list[Annotated[_Text, Field(pattern=r"\S")]], Field(max_length=MAX_CHOICES)]


class AnswerOptions(BaseModel, extra="forbid"):
    choices: _Choices = Field([], description=_CHOICES_HELP)
    top: int = Field(5, ge=1, le=MAX_TOP, description=f"How many answers to list, 1 to {MAX_TOP}.")
    draw: bool = Field(False, description="Also return a heat map of where the model looked.")


class Question(AnswerOptions):
    # With a discriminator, a validation error describes only the type that was sent.
    question: Annotated[
        Annotated[_Text, Tag("one")] | Annotated[_Questions, Tag("many")],
        Discriminator(lambda value: "many" if isinstance(value, list) else "one"),
    ] = Field(description=f"{_QUESTION_HELP} send an array.")


class ImageForm(BaseModel, extra="forbid"):
    image: UploadFile = Field(
        description=f"One file, of at most {MAX_UPLOAD_BYTES >> 20} MB and {MAX_PIXELS:,} pixels."
    )


class AskForm(AnswerOptions, ImageForm):
    question: _Questions = Field(description=f"{_QUESTION_HELP} repeat the field.")
    choices: _Choices = Field(
        [], description=f"{_CHOICES_HELP} Repeat the field, or send one with commas: red,blue."
    )

    @field_validator("choices", mode="before")
    @classmethod
    def split_choices(cls, values: list[object]) -> list[object]:
        match values:
            case [str(text)] if text.lstrip().startswith("["):
                raise ValueError("a form takes no JSON array; repeat the field for each choice")
            case [str(text)]:
                return list(split_items(text, ","))
        return values


class Error(BaseModel):
    detail: str = Field(description="The reason for the error.")


class Health(BaseModel):
    status: str = Field(description='Always "ok".')
    model: str = Field(description="The model's name.")


class About(BaseModel):
    model: str = Field(description="The model's name.")
    run: str | None = Field(description="The name of the run's directory.")
    description: str = Field(description="What the model answers.")
    limits: list[str] = Field(description="What it cannot do.")
    questions: list[str] = Field(description="Its training questions, if they are a fixed few.")
    instance_id: str = Field(description=_INSTANCE_ID_HELP)


class Uploaded(BaseModel):
    image_id: str = Field(description=_IMAGE_ID_HELP)
    picture: str = Field(description="A small copy as the model sees it, as a data URL.")


class Candidate(BaseModel):
    answer: str
    confidence: float


class Region(BaseModel):
    label: str
    box: tuple[float, float, float, float]


class Reply(BaseModel):
    image_id: str = Field(description=_IMAGE_ID_HELP)
    instance_id: str = Field(description=_INSTANCE_ID_HELP)
    question: str = Field(description="The question, as it was sent.")
    answer: str = Field(description="The answer; empty if the model abstained.")
    confidence: float = Field(description="From 0 to 1.")
    abstained: bool = Field(description="Whether the model withheld its answer.")
    top: list[Candidate] = Field(description="The best answers, each with its confidence.")
    own_answer: str | None = Field(
        None, description="With choices: the model's answer without them, if it is none of them."
    )
    unknown_words: list[str] = Field(description="The words that mean nothing to the model.")
    regions: list[Region] = Field(description="The objects that the model read: label and box.")
    picture: str | None = Field(description="With draw, the heat map as a data URL.")
