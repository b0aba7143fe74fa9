# %% [markdown]
# # Solutions to lesson 8

# %%
from examples import lesson_8_catastrophic_forgetting as lesson
from examples.lesson_8_catastrophic_forgetting import ewc, problems, tables, vcl

permuted, one_head = problems["permuted"], problems["split, one head"]

# %% [markdown]
# ## 1. The strength of EWC
#
# Weak springs let each task be learned and then lost. Stiff ones keep the first task, and leave no
# room to learn the others, which shows on the diagonal. The best value lies in between. To report
# it fairly, you would choose it on other tasks than those that you test on.

# %%
tried = {strength: ewc(permuted, strength) for strength in (0.1, 3.0, 10.0, 100.0)}
for strength, table in tried.items():
    print(f"λ = {strength:<5} when learned {table.diagonal().round(2)}, last {table[-1].round(2)}")
weak, middle, _, stiff = tried.values()
assert weak.diagonal().min() > 0.9 > 0.5 > weak[-1, 0]
assert stiff[-1, 0] > 0.8 > 0.5 > stiff[-1, -1]
assert middle[-1].mean() > max(weak[-1].mean(), stiff[-1].mean())

# %% [markdown]
# ## 2. VCL with drift
#
# The newest task gains a little, and the oldest loses much. Nothing in this world changes, so all
# that drift forgets was still true.

# %%
still, drifting = vcl(permuted)[-1], vcl(permuted, gamma=0.9)[-1]
print("γ = 1:", still.round(2), " γ = 0.9:", drifting.round(2))
assert drifting[-1] >= still[-1]
assert drifting[0] < still[0] - 0.15

# %% [markdown]
# ## 3. The size of the coreset
#
# The first few rows gain the most, and each further one gains less.

# %%
final = {
    0: tables["split, one head"]["VCL"][-1].mean(),
    10: tables["split, one head"]["VCL + coreset"][-1].mean(),
    40: vcl(one_head, coreset_size=40)[-1].mean(),
}
print("Final accuracy by rows for each task:", {size: f"{own:.2f}" for size, own in final.items()})
assert final[10] - final[0] > final[40] - final[10] > 0

# %% [markdown]
# ## 4. A larger memory
#
# It closes much of the gap, but some remains. An image that is not stored is still protected by
# the Gaussian alone.

# %%
small = tables["split, one head"]["default + memory"][-1].mean()
large = lesson.default(one_head, memory=200)[-1].mean()
print(f"With 50 rows {small:.2f}, with 200 rows {large:.2f}, with all {lesson.ceiling:.2f}")
assert small < large < lesson.ceiling
