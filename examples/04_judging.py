# %% [markdown]
# # 4. Judging answers
#
# *The WUPS score of section 4, the consensus measures of section 4.3.2, and Table 8.*
#
# *Accuracy* asks for the very same words, so "carton" for "box" is as wrong as "sky". WordNet
# arranges nouns in a tree, and the *Wu-Palmer similarity* of two is high when their nearest
# common ancestor lies deep in it.

# %%
from math import isclose, prod

import course

import kraino
from kraino.metrics import word_similarity, wups

for first, second in [("carton", "box"), ("armchair", "chair"), ("chair", "table"), ("sky", "box")]:
    print(f"{first:9} {second:6} {word_similarity(first, second):.2f}")

# %% [markdown]
# Even unrelated things share an ancestor. *WUPS* therefore shrinks a similarity below a threshold,
# usually 0.9, to a tenth. It compares sets: each item on either side must find a match on the
# other, so listing many guesses does not pay.
#
# $$\min\Big\{\prod_{a \in A} \max_{t \in T} \mu(a, t),\;
# \prod_{t \in T} \max_{a \in A} \mu(a, t)\Big\}$$


# %%
def my_wups(answer, truth, threshold):
    def mu(a, t):
        similarity = word_similarity(a, t)
        return similarity if similarity >= threshold else 0.1 * similarity

    return min(
        prod(max(mu(a, t) for t in truth) for a in answer),
        prod(max(mu(a, t) for a in answer) for t in truth),
    )


answers = [["armchair"], ["table"], ["chair", "table"]]
for answer in answers:
    print(answer, *(f"{my_wups(answer, ['chair'], threshold):.2f}" for threshold in (0.9, 0.0)))
course.check(
    "kraino's WUPS is this formula",
    all(isclose(my_wups(a, ["chair"], 0.9), wups(a, ["chair"], 0.9)) for a in answers),
)

# %% [markdown]
# WUPS misleads where neighbours in the tree exclude each other. A wrong colour or count is simply
# wrong, yet earns nearly full credit. Always report accuracy beside it.

# %%
for answer, truth in [("red", "blue"), ("2", "3"), ("black", "white")]:
    print(answer, "for", truth, *(f"{wups([answer], [truth], t):.2f}" for t in (0.9, 0.0)))

# %% [markdown]
# Even a constant answer earns far more WUPS@0.0 than accuracy.

# %%
data = course.daquar()
commonest = data["train"].commonest_answers()[0][0]
scores = kraino.score(data["test"], [commonest] * len(data["test"]))
for name, published in {"accuracy": 4.97, "wups_0.9": 7.13, "wups_0.0": 26.89}.items():
    course.result(name, scores[name], published, "in Table 8")
course.check("WUPS@0.0 flatters a constant answer", scores["wups_0.0"] > 2 * scores["accuracy"])

# %% [markdown]
# People disagree too. With several reference answers, *Average Consensus* (equation 17) rewards the
# popular answer. *Min Consensus* (equation 18) gives full credit if any one person agrees.

# %%
said = ("sofa", "sofa", "couch", "bed")
truth = kraino.Split("test", [kraino.Example("room", "what is under the window?", said)])
for answer in ("sofa", "bed", "lamp"):
    scores = kraino.score(truth, [answer])
    print(answer, scores["average_consensus"]["accuracy"], scores["min_consensus"]["accuracy"])

# %% [markdown]
# ## Exercises
#
# 1. Which constant answer has the best WUPS@0.0 on DAQUAR? *Hint: `kraino.score(split, answers)`.*
# 2. Find a word whose rare sense makes a wrong answer look right. *Hint: a table is also a chart.*
# 3. Can Min Consensus fall below Average Consensus? *Hint: one is a maximum, the other a mean.*
