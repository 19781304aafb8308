# %% [markdown]
# # 8. Focused Dynamic Attention
#
# *"A Focused Dynamic Attention Model for Visual Question Answering" (Ilievski, Yan and Feng 2016):
# the attention mechanism, the fusion that follows it, and Table 1.*
#
# One vector of the whole image blurs its objects together. *Attention* lets the question choose
# where to look. FDA does that with labelled boxes. Our scenes hold four shapes each, and a question
# asks for the colour of one, so the whole image's vector is of little use.

# %%
import course
import keras
import numpy as np
from keras import layers, ops
from PIL import Image

import kraino
from kraino.text import tokenize

keras.utils.set_random_seed(0)
scenes = kraino.draw_scenes(course.SCRATCH, train=80 if course.QUICK else 300, test=40)
scene = scenes["test"][0]
print(*scene.regions, sep="\n")

# %% [markdown]
# ## Selection
#
# Nothing is learned here. A word selects each box whose label's word vector has a cosine above 0.5
# with its own, and the boxes keep the order of the words. The paper uses word2vec. These toy
# vectors do as well for five words.

# %%
vectors = dict(zip(("triangle", "square", "circle", "pentagon"), np.eye(4), strict=True))
vectors["disc"] = np.array([0, 0, 0.96, 0.28])


def select(question, regions):
    named = [
        region
        for word in tokenize(question)
        for region in regions
        if word in vectors and vectors[word] @ vectors[region.label] > 0.5
    ]
    return list(dict.fromkeys(named))


two_shapes = "Is the disc left of the square?"
print([region.label for region in select(two_shapes, scene.regions)])

# %% [markdown]
# The backbone encodes each selected box's crop, and then the whole image. That makes a short
# sequence of vectors for each question. Here it always has two.


# %%
def crop(path, region):
    file = course.SCRATCH / f"{path.stem}-{region.label}.png"
    Image.open(path).crop(region.box).save(file)
    return file


def sequences(split):
    files = [
        file
        for e in split
        for file in [*(crop(e.path, r) for r in select(e.question, e.regions)), e.path]
    ]
    features = kraino.image_features(files, "tiny")
    return features.reshape(len(split), 2, -1)


preprocessor = kraino.Preprocessor(scenes["train"], backbone=None)
vocabulary_size, answer_count, _ = preprocessor.sizes


def arrays(split):
    inputs, labels, _ = next(iter(preprocessor.dataset(split, batch_size=len(split))))
    return np.array(inputs["question"]), sequences(split), np.array(labels)


train, test = arrays(scenes["train"]), arrays(scenes["test"])
image_dim = train[1].shape[-1]

# %% [markdown]
# ## The network
#
# One LSTM reads the words, and a second reads the sequence of image vectors. Their last states pass
# through a tanh and a ReLU, and are multiplied. As in chapter 5, the image's factor starts away
# from zero. The 4 brings a unit vector's entries to a size that moves the LSTM's gates.

# %%
WIDTH = 32


def build():
    question = keras.Input((None,), dtype="int32", name="question")
    words = layers.Embedding(vocabulary_size, WIDTH, mask_zero=True, name="word_embedding")(
        question
    )
    question_state = layers.LSTM(WIDTH, name="question_lstm")(words)

    image = keras.Input((None, image_dim), name="image")
    steps = 4 * layers.UnitNormalization()(image)
    image_state = layers.LSTM(WIDTH, bias_initializer="ones", name="image_lstm")(steps)

    joint = ops.tanh(question_state) * ops.relu(image_state)
    logits = layers.Dense(answer_count, name="logits")(joint)
    return keras.Model({"question": question, "image": image}, logits)


def inputs(arrays, first_step=0):
    return {"question": arrays[0], "image": arrays[1][:, first_step:]}


accuracies = {}
for name, first_step in (("the whole image alone", 1), ("with the named box", 0)):
    model = build()
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), cross_entropy, metrics=["accuracy"])
    model.fit(inputs(train, first_step), train[2], epochs=10, verbose=0)
    accuracies[name] = 100 * model.evaluate(inputs(test, first_step), test[2], verbose=0)[1]
    print(f"{name:22} {accuracies[name]:5.1f}")
plain, focused = accuracies.values()
course.check("the named box helps by over 15 points", focused > plain + 15)

# %% [markdown]
# On real photographs the gain is far smaller. The paper scores 59.5 on VQA, 0.6 more than the best
# model before it. Many questions name no object, or name one and ask about another.
#
# ## kraino's `fda` is the same model

# %%
built = kraino.models.build_fda(
    vocabulary_size, answer_count, image_dim, embedding_size=WIDTH, hidden_size=WIDTH
)
for layer in model.layers:
    if layer.weights:
        built.get_layer(layer.name).set_weights(layer.get_weights())
course.check(
    "build_fda is our model", np.allclose(built(inputs(test)), model(inputs(test)), atol=1e-4)
)

file = course.SCRATCH / "toy-vectors.txt"
file.write_text("".join(f"{word} {' '.join(map(str, row))}\n" for word, row in vectors.items()))
settings = {"hidden_size": WIDTH, "learning_rate": 0.01, "dropout": 0.1, "refit": False}
run = kraino.train(scenes, "fda", backbone="tiny", word_vectors=file, **settings)
encoded = run.look(scene.path, scene.regions)
selected = list(run.ask(encoded, two_shapes).regions)
course.check("fda selects the boxes that we do", selected == select(two_shapes, scene.regions))

replies = run.ask(encoded, [example.question for example in scenes["test"][:3]])
course.show(
    [run.heatmap(scene.path, reply.question, encoded) for reply in replies],
    [f"{reply.question} {reply.answer}" for reply in replies],
)

# %% [markdown]
# ## Exercises
#
# 1. Lower the threshold to 0.2. What does "disc" select? *Hint: look at its vector.*
# 2. Let questions select any number of boxes. *Hint: pad with zeros, and give the LSTM a mask.*
# 3. What does `fda` read when no word names an object? *Hint: the reply's `regions`.*
