"""Answer a question about the current folder n times, grade each answer, and print the best.

    python examples/best_of_n.py -n 4 "Why can the cache return a stale value?"

It needs DEEPSEEK_API_KEY. One session studies the folder, and each attempt and each grader is a
fork of it. They send the same history, which the provider's cache serves, and none sees another's
work. Forks share one workspace, so they only read.
"""

import argparse
import sys
from dataclasses import dataclass
from typing import Annotated

import msgspec
import trio

import dsh_trio

STUDY = "Read what is needed to answer this question, but do not answer it yet:\n\n{}"
GRADE = (
    "Check this answer against the files. Score it from 0 (wrong) to 10 (right and whole):\n\n{}"
)


@dataclass
class Grade:
    reason: str
    score: Annotated[int, msgspec.Meta(ge=0, le=10)]


def show(text: str, *, as_note: bool = False) -> None:
    """Without control characters, which a terminal would obey."""
    text = "".join(c for c in text if c.isprintable() or c in "\n\t")
    print(text, file=sys.stderr if as_note else sys.stdout)


async def best_of(n: int, question: str, model: str | None, grader: str | None) -> int:
    graded: list[tuple[int, str]] = []
    usages: list[dsh_trio.Usage] = []

    async def attempt(number: int) -> None:
        try:
            async with await study.fork() as session:
                answer = await session.run("Now give your answer.")
            usages.append(answer.usage)
            async with await study.fork(model=grader) as session:
                grade = await session.run(GRADE.format(answer.final_response), output=Grade)
            usages.append(grade.usage)
        except dsh_trio.TurnError as error:  # One failure does not cost the other attempts.
            usages.append(error.result.usage)
            show(f"attempt {number} failed: {error}", as_note=True)
        else:
            graded.append((grade.output.score, answer.final_response))
            show(f"attempt {number}: {grade.output.score}/10, {grade.output.reason}", as_note=True)

    async with dsh_trio.open_harness(
        model=model,
        permission_mode="read-only",
        builtin_tools=["read", "grep", "glob"],
        budget=dsh_trio.Budget(steps=20),
    ) as harness:
        study = harness.session()
        usages.append((await study.run(STUDY.format(question))).usage)
        async with trio.open_nursery() as nursery:
            for number in range(1, n + 1):
                nursery.start_soon(attempt, number)

    tokens = sum(usage.total_tokens for usage in usages)
    show(f"{len(graded)} of {n} attempts were graded, for {tokens:,} tokens", as_note=True)
    if not graded:
        return 1
    score, best = max(graded)
    mean = sum(score for score, _ in graded) / len(graded)
    show(f"the best score is {score}, and the mean is {mean:.1f}", as_note=True)
    show(best)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the best of n answers.")
    parser.add_argument("question")
    parser.add_argument("-n", type=int, default=4, help="the number of attempts (4)")
    parser.add_argument("--model", help="the model that answers")
    parser.add_argument("--grader", help="the model that grades (default: the same)")
    args = parser.parse_args()
    if args.n < 1:
        parser.error("-n must be at least 1")
    try:
        sys.exit(trio.run(best_of, args.n, args.question, args.model, args.grader))
    except dsh_trio.HarnessError as error:
        show(str(error), as_note=True)
        sys.exit(1)
