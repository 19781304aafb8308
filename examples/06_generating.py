# %% [markdown]
# # 6. The generator: answers of several words
#
# *Section 3.1 of the paper: equation 2, Figures 2 and 7, and Table 1.*
#
# "What is on the desk?" may need a list. The paper's first model *generates* one. A single LSTM
# reads the question, and after the question mark it goes on: it writes an item, reads that item as
# its next input, and stops when it writes the end token `$`.
#
# ```
# target    -    -    -    -    book  lamp   $
# input   what   is   on  desk   ?    book  lamp
# ```
#
# In training the LSTM reads the true items, not its own, so one pass gives every step's loss.

# %%
import course
import keras
import numpy as np
from keras import layers, ops

import kraino
from kraino.text import Vocabulary, tokenize

keras.utils.set_random_seed(0)
data = course.daquar()
train, test = data["train"], data["test"]


def items_of(example):
    return [item.strip() for item in example.answer.split(",")]


words = Vocabulary.from_questions(tokenize(example.question) for example in train)
items = sorted({item for example in train for item in items_of(example)})
END = len(items)

# %% [markdown]
# Words and items share one row of inputs, so an item's input number comes after all the words'.
# The *mask* is 1 at the steps that must write something. It keeps the outputs before the question
# mark, and those over the padding, out of the loss (end of section 3.1.1).


# %%
def questions_of(split, room):
    """The word numbers with `room` for items after them, and the step of each question mark."""
    ids = words.encode([[*tokenize(example.question), "?"] for example in split])
    return np.pad(ids, ((0, 0), (0, room))), (ids > 0).sum(axis=1) - 1


steps, marks = questions_of(train, room=max(len(items_of(example)) for example in train))
targets, mask = np.zeros_like(steps), np.zeros(steps.shape, "float32")
for row, (example, mark) in enumerate(zip(train, marks, strict=True)):
    answer = np.array([items.index(item) for item in items_of(example)])
    steps[row, mark + 1 : mark + 1 + len(answer)] = len(words) + answer
    targets[row, mark : mark + len(answer) + 1] = [*answer, END]
    mask[row, mark : mark + len(answer) + 1] = 1
print(steps[0], targets[0], mask[0].astype(int), sep="\n")

# %% [markdown]
# The image is joined to the input of every step. `layers.LSTM` is chapter 3's cell, made faster.

# %%
WIDTH = 128
features = kraino.image_features(train, course.BACKBONE)

step_ids = keras.Input((None,), dtype="int32")
image = keras.Input(features.shape[1:])
embedded = layers.Embedding(len(words) + END + 1, WIDTH, name="embedding")(step_ids)
phi = layers.Dense(WIDTH, name="visual_embedding")(layers.UnitNormalization()(image))
at_every_step = phi[:, None] * ops.ones_like(embedded)
joined = ops.concatenate([embedded, at_every_step], axis=-1)
outputs = layers.LSTM(WIDTH, return_sequences=True, name="lstm_1")(joined)
logits = layers.Dense(END + 1, name="logits")(layers.Dropout(0.5)(outputs))
generator = keras.Model([step_ids, image], logits)


def masked_loss(targets_and_mask, logits):
    targets, mask = ops.unstack(targets_and_mask, axis=-1)
    losses = ops.sparse_categorical_crossentropy(targets, logits, from_logits=True)
    return ops.sum(losses * mask) / ops.sum(mask)


generator.compile(keras.optimizers.Adam(5e-3), masked_loss)
truth = np.stack([targets, mask], axis=-1)
generator.fit([steps, features], truth, course.BATCH_SIZE // 2, course.EPOCHS, verbose=0)

# %% [markdown]
# ## Answering
#
# Equation 2 takes the likeliest item at each step, and feeds it back. An answer is a set, so an
# item that was already given is ruled out.


# %%
def generate(split, most_items=3):
    steps, marks = questions_of(split, room=most_items)
    images, rows = kraino.image_features(split, course.BACKBONE), np.arange(len(split))
    answers, banned = [[] for _ in split], np.zeros((len(split), END + 1), bool)
    for at in range(most_items):
        scores = generator.predict([steps, images], 256, verbose=0)[rows, marks + at]
        best = np.where(banned, -np.inf, scores).argmax(axis=1)
        steps[rows, marks + at + 1] = len(words) + best
        for row in np.flatnonzero(best != END):
            answers[row].append(items[best[row]])
        banned[rows, best] = True
        # After its end token, a row can only end again.
        banned[best == END] = np.arange(END + 1) != END
    return [", ".join(answer) for answer in answers]


answers = generate(test)
lists = [(e, answer) for e, answer in zip(test, answers, strict=True) if "," in e.answer]
for example, answer in lists[:4]:
    print(f"{example.question}\n  true: {example.answer}\n  said: {answer}")

# %% [markdown]
# Longer answers are harder, as in the paper's Figure 7, because every item must be right.

# %%
scores = kraino.score(test, answers)
course.result("generator", scores["accuracy"], 17.49, "in Table 1, multiple words")
by_length = {length: part["accuracy"] for length, part in scores["by_answer_words"].items()}
print(*(f"{length} items: {accuracy:.1f}" for length, accuracy in by_length.items()), sep="\n")
course.check("it gets some pairs right, but more single items", 0 < by_length["2"] < by_length["1"])

# %% [markdown]
# ## kraino's builder makes the same model
#
# `build_original` takes the question and the items as two inputs, each with its own embedding. It
# gives logits only for the steps that our mask keeps, which saves most of the last layer's work.

# %%
built = kraino.models.build_original(len(words), END, features.shape[1], hidden_size=WIDTH)
table = generator.get_layer("embedding").get_weights()[0]
built.get_layer("word_embedding").set_weights([table[: len(words)]])
built.get_layer("item_embedding").set_weights([table[len(words) :]])
for name in ("visual_embedding", "lstm_1", "logits"):
    built.get_layer(name).set_weights(generator.get_layer(name).get_weights())

row = mask.sum(axis=1).argmax()
kept, one = mask[row] > 0, slice(row, row + 1)
given = {"question": steps[one, : marks[row] + 1], "answer": targets[one, kept]}
theirs = built(given | {"image": features[one]})
ours = np.array(generator([steps[one], features[one]]))[:, kept]
course.check("build_original is our model", np.allclose(theirs, ours, atol=1e-4))

# %% [markdown]
# ## Exercises
#
# 1. Set the whole mask to 1, and train again. *Hint: what is the target over the question?*
# 2. Draw each item by its probability. *Hint: kraino's `original` does so at `temperature=1`.*
# 3. Does the model repeat items if you let it? *Hint: the paper says that it learns not to.*
