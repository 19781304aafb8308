# %% [markdown]
# # 11. Stacked Attention Networks: a new model in one function
#
# *"Stacked Attention Networks for Image Question Answering" (Yang, He, Gao, Deng and Smola 2016),
# the best model on DAQUAR in Table 9 of "Ask Your Neurons".*
#
# FDA selects labelled boxes by a fixed rule. SAN needs no boxes: it reads the backbone's *grid*,
# one vector per image region, and learns a weight for each region from the question. The weighted
# sum is added to the question's vector, and that refined query attends again. Each is a *hop*.
#
# `kraino.register_model` turns a function that builds a Keras model into a kraino model. Its
# keyword arguments become settings. kraino supplies batches, validation, checkpoints and export.

# %%
import course
import keras
from keras import layers, ops

import kraino


def encode_question(question, vocabulary_size, width):
    """Convolves over 1, 2 and 3 words, and keeps each filter's maximum."""
    words = layers.Dropout(0.2)(layers.Embedding(vocabulary_size, width)(question))
    maps = [layers.Conv1D(width // 2, size, padding="same")(words) for size in (1, 2, 3)]
    return ops.tanh(layers.GlobalMaxPooling1D()(layers.concatenate(maps)))


def attend(regions, query, width, hop):
    """Returns the sum of the regions, weighted by their relevance to the query."""
    keys = layers.Dense(width, use_bias=False)(regions)  # (batch, regions, width)
    hidden = ops.tanh(keys + layers.Dense(width)(query)[:, None])
    weights = layers.Softmax(axis=1, name=f"attention_{hop}")(layers.Dense(1)(hidden))
    return ops.sum(weights * regions, axis=1)


@kraino.register_model("san", image="grid")
def build_san(vocabulary_size, answer_count, image_shape, *, hop_count=2, width=128, dropout=0.5):
    """Stacked Attention Networks (Yang et al. 2016), with the CNN question encoder."""
    question = keras.Input((None,), dtype="int32", name="question")
    image = keras.Input(image_shape, name="image")

    query = encode_question(question, vocabulary_size, width)  # (batch, features)
    # Row 0 of a grid is the whole image's vector, and the other rows are its regions.
    regions = layers.LayerNormalization(center=False, scale=False)(image[:, 1:])
    regions = layers.Dense(query.shape[-1], "tanh")(regions)  # (batch, regions, features)
    for hop in range(1, hop_count + 1):
        query = query + attend(regions, query, width // 2, hop)

    logits = layers.Dense(answer_count)(layers.Dropout(dropout)(query))
    return keras.Model({"question": question, "image": image}, logits)


# %% [markdown]
# ## Does attention find the object?
#
# Chapter 8's scenes hold four shapes, and a question asks for the colour of one. `refined` reads
# one vector of the whole image. SAN must learn which region holds the named shape.

# %%
scenes = kraino.draw_scenes(course.SCRATCH, train=300, test=40)
settings = {"backbone": "tiny", "dropout": 0.1, "learning_rate": 0.01, "epochs": 15, "refit": False}
refined = kraino.train(scenes, "refined", hidden_size=32, **settings)
san = kraino.train(scenes, "san", width=32, out=course.SCRATCH / "san", overwrite=True, **settings)
plain, attentive = (run.evaluate(scenes)["accuracy"] for run in (refined, san))
print(f"refined {plain:.1f}, san {attentive:.1f}")
course.check("attention helps by over 15 points", attentive > plain + 15)

# %% [markdown]
# The result is an ordinary run. It uses only Keras' own layers, so `kraino evaluate`, `serve` and
# `export` open it without this file.

# %%
scene = scenes["test"][0]
reply = kraino.load(san.folder).ask(scene.path, scene.question)
course.show([scene.path], [f"{reply.question} {reply.answer} ({reply.confidence:.0%})"])

# %% [markdown]
# ## DAQUAR
#
# Table 9 scores SAN on the questions whose answer is one word. This version is small enough for a
# CPU: ResNet-18 gives it 7 x 7 regions, and it trains on 90% of the images for ten epochs. Expect
# about 24, well below the published score. Attention alone does not make a small model strong.

# %%
data = course.daquar()
settings = {"backbone": "resnet18", "epochs": 10, "batch_size": 64, "learning_rate": 2e-3}
if course.QUICK:
    settings |= {"backbone": "tiny", "width": 32, "epochs": 3}
run = kraino.train(data, "san", refit=False, **settings)
single_word = data["test"].with_examples(e for e in data["test"] if "," not in e.answer)
course.result("SAN, two hops", run.evaluate(single_word)["accuracy"], 29.3, "in Table 9")

# %% [markdown]
# ## Exercises
#
# 1. Is the second hop worth its cost? *Hint: `hop_count=1`; compare `run.scores["validation"]`.*
# 2. How much does a better grid give? *Hint: `backbone="siglip"` has 14 x 14 regions.*
# 3. Read the question with an LSTM. *Hint: give the embedding `mask_zero=True`.*
