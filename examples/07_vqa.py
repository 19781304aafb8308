# %% [markdown]
# # 7. VQA
#
# *Sections 6.1 and 6.2 of the paper, and Tables 11 and 12.*
#
# VQA (Antol et al. 2015, Goyal et al. 2017) is far larger than DAQUAR, and ten people answered
# each question. An answer earns full credit if about three of them gave it. This chapter's models
# are blind, so it needs none of the images.

# %%
from collections import Counter

import course
import matplotlib.pyplot as plt
import numpy as np

import kraino
from kraino.metrics import vqa_accuracy

data = course.vqa()
train, val = data["train"][:20_000], data["val"][:10_000]
example = next(example for example in train if len(set(example.answers)) > 1)
print(example.question)
for answer, votes in Counter(example.answers).most_common():
    print(f"  {answer}: {votes} votes earn {vqa_accuracy(answer, example.answers):.1f}")

# %% [markdown]
# A classifier over the K commonest answers gives up on the rest. That costs little:
# in Table 12, going from 1,000 answers to 2,000 gains a quarter of a point.

# %%
counts = [count for _, count in train.commonest_answers()]
plt.semilogx(range(1, len(counts) + 1), np.cumsum(counts) / len(train))
plt.xlabel("K")
plt.ylabel("share of questions covered")
plt.show()
course.check("1,000 answers cover most questions", sum(counts[:1000]) > 0.8 * len(train))

# %% [markdown]
# Now that you can write these models, `kraino.train` can do the routine. It makes the vocabularies,
# holds out some images to choose the best epoch, and scores as VQA's own scorer does.
#
# Table 11 compares learned embeddings with GloVe's, which were learned from billions of words. With
# GloVe, a word that training never saw still lies near words of like meaning. The paper has twelve
# times these rows, from VQA v1. VQA v2 was built to defeat blind models, so expect less here.
# With a narrow file of vectors, such as 50-d, GloVe may well lose.

# %%
settings = {"question_encoder": "bow", "top_answers": 1000, "refit": False, "epochs": 10}
glove = {"word_vectors": course.glove(), "tune_word_vectors": True}
accuracies = []
for name, changes, published in [("learned", {}, 47.41), ("GloVe, tuned", glove, 47.91)]:
    run = kraino.train(train, "question-only", **settings, **changes)
    accuracies.append(run.evaluate(val)["vqa_accuracy"])
    course.result(name, accuracies[-1], published, "in Table 11")
constant = kraino.score(val, [train.commonest_answers()[0][0]] * len(val))["vqa_accuracy"]
print(f"Always the commonest answer: {constant:.1f}")
course.check("both blind models beat a constant answer", min(accuracies) > constant)

# %% [markdown]
# The answers of VQA's test split are secret: a server scores a results file. On the command line
# `kraino predict RUN vqa2 --out results.json` writes one.

# %%
results = course.SCRATCH / "results.json"
run.predict(val, out=results, overwrite=True)
print(results.read_text()[:120], "...")
print(kraino.score(val, results)["vqa_accuracy"])

# %% [markdown]
# ## Exercises
#
# 1. Learn from all ten answers, each by the credit that it earns. *Hint: `targets="soft"`.*
# 2. Where does a blind model's score come from? *Hint: the scores' `by_answer_type`.*
# 3. Halve and double K. *Hint: compare the change with the curve above.*
