# %% [markdown]
# # 5. Visual features, and three ways to fuse them
#
# *Sections 3.2.2, 3.2.3 and 6.3.1 of the paper: equations 14 to 16, and Table 13.*
#
# A few hundred pictures cannot teach a network to see. So we borrow a *backbone* that is already
# trained, and keep the vector $\Phi(x)$ that it makes of each image. kraino computes each vector
# once and caches it. Images whose vectors point the same way look alike.

# %%
import course
import keras
import numpy as np
from keras import layers, ops

import kraino

keras.utils.set_random_seed(0)
data = course.daquar()
paths = list(dict.fromkeys(example.path for example in data["train"]))
features = kraino.image_features(paths, course.BACKBONE)
print(features.shape)
features /= np.linalg.norm(features, axis=1, keepdims=True)
cosines = features @ features[0]
nearest = np.argsort(-cosines)[:4]
course.show([paths[at] for at in nearest], [f"cosine {cosines[at]:.2f}" for at in nearest])

# %% [markdown]
# ## Fusion
#
# *Fusion* joins the image's vector with the question's, $\Psi(q)$. The paper tries three ways.
# A sum or a product needs vectors of one width, so a matrix $W_{ve}$ first embeds the image.
# The image is scaled to length 1, its *L2 norm*, so that it does not drown the question.

# %%
preprocessor = kraino.Preprocessor(data["train"], course.BACKBONE)
vocabulary_size, answer_count, image_dim = preprocessor.sizes
WIDTH = 128


def build(fusion):
    question = keras.Input((None,), dtype="int32", name="question")
    words = layers.Embedding(vocabulary_size, WIDTH, name="word_embedding")(question)
    psi = ops.sum(words * ops.cast(question > 0, "float32")[..., None], axis=1)

    image = keras.Input((image_dim,), name="image")
    phi = layers.UnitNormalization()(image)

    if fusion == "concat":  # Equation 14
        joint = ops.concatenate([psi, phi], axis=-1)
    elif fusion == "product":  # Equation 15. A factor that started near 0 would hide the question.
        joint = psi * layers.Dense(WIDTH, bias_initializer="ones", name="visual_embedding")(phi)
    elif fusion == "sum":  # Equation 16
        joint = psi + layers.Dense(WIDTH, name="visual_embedding")(phi)
    else:
        joint = psi

    logits = layers.Dense(answer_count, name="logits")(layers.Dropout(0.5)(joint))
    return keras.Model({"question": question, "image": image}, logits)


published = {"blind": 48.13, "concat": 52.39, "product": 52.70, "sum": 53.27}
models = {fusion: build(fusion) for fusion in published}
accuracies = {fusion: course.fit(model, preprocessor, data) for fusion, model in models.items()}
for fusion, accuracy in accuracies.items():
    course.result(fusion, accuracy, published[fusion], "on VQA, in Tables 12 and 13")
course.check("the image helps", max(accuracies.values()) > accuracies["blind"] + 1)

# %% [markdown]
# How much the image helps depends on what the vector knows. A drawn shape's colour and place are
# all there is to see, so there the gain is large. On DAQUAR it is a few points: the vector knows a
# kitchen from a bedroom, but not what lies left of what.
#
# ## What a sum cannot do
#
# Look at equations 14 and 16 again. Each is a term for the question plus a term for the image. So
# a change of image moves every logit by the same amount, whatever is asked. Only the product lets
# the question decide which of the image's features count.

# %%
inputs, _, _ = next(iter(preprocessor.dataset(data["test"])))
questions, images = np.array(inputs["question"][:2]), np.array(inputs["image"])


def interaction(model):
    """How differently a change of image acts on two questions."""
    first, last = (model({"question": questions, "image": images[[at, at]]}) for at in (0, -1))
    return np.ptp(np.array(first - last), axis=0).max()


sizes = {fusion: interaction(models[fusion]) for fusion in ("concat", "sum", "product")}
print(*(f"{fusion} {size:.3f}" for fusion, size in sizes.items()), sep=", ")
course.check(
    "only in the product do question and image interact",
    max(sizes["concat"], sizes["sum"]) < 1e-3 < sizes["product"],
)

# %% [markdown]
# ## kraino's builder makes the same models

# %%
for fusion in sizes:
    built = kraino.models.build_refined(*preprocessor.sizes, question_encoder="bow", fusion=fusion)
    for layer in models[fusion].layers:
        if layer.weights:
            built.get_layer(layer.name).set_weights(layer.get_weights())
    same = np.allclose(built(inputs), models[fusion](inputs), atol=1e-4)
    course.check(f"build_refined's {fusion} is our model", same)

# %% [markdown]
# ## Exercises
#
# 1. Remove the L2 norm. *Hint: in Table 13 the sum then loses 12 points.*
# 2. Replace the bag by chapter 3's LSTM. *Hint: with the sum, that is Refined Ask Your Neurons.*
# 3. Are the differences between the fusions more than chance? *Hint: change the seed.*
