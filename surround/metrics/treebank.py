"""Words as the COCO caption scorers count them: Penn Treebank tokens, without punctuation.

They use Stanford's tokenizer, which needs Java. These rules give the same for English prose and
for DriveLM's tags. As there, the longest match wins.
"""

import re

ACCENT = r"[\u0300-\u036f]"
LETTER, ALNUM = rf"(?:[^\W\d_²³¹¼-¾]|{ACCENT})", rf"(?:[^\W_²³¹¼-¾]|{ACCENT})"
PART = rf"(?:[dlo]'{ALNUM})?{ALNUM}+"
CLITIC = r"'(?:[msd]|re|ve|ll)(?![a-z])"
ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|mt|ft|ave|blvd|rd|sq|inc|co|corp|ltd|dept|est|ext|etc|vs|cf|al"
    "|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri"
)
RULES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{LETTER}{ALNUM}*(?:[.!?]{LETTER}{ALNUM}*)*",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        rf"{PART}(?:[-_]{PART})*",
        r"[a-z0-9][a-z0-9.,]{0,99}(?:-[a-z0-9]+)+",
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
        r"(?-i:[A-Z]+(?:[+&][A-Z]+)+)",
        rf"(?:{ABBREVIATIONS})\.|(?:no|nos|fig|pp)\.(?=\s?\d)|[a-z](?:\.[a-z])+\.",
        r"[a-z]\.(?!\s+(?-i:The|Then|There|This|These|They|It|If|In|We|An?|As|At|But|When)\s)",
        rf"{CLITIC}|n't|'n'|'em|y'(?=[a-z])",
        r"</?[a-z][\w:.-]*(?: +[a-z][\w:.-]*){0,99} */?>",
        r"https?://[^\s\"<>|()]*[^\s\"<>|.!?(){},-]|\w[\w.]{0,99}@\w+(?:\.\w+)*|[#@][a-z]+",
        r"[:;=]-?[()DP](?![a-z])",
        r"[?!]+|\*+|#+|_+|-+|\.{3,5}|<<|>>|''|``|\S",
    )
]
SPLITS = re.compile(
    r"\b(can)(not)\b|\b(gon|wan)(na)\b|\b(got)(ta)\b|(?<=[a-z])()(n't)\b", re.IGNORECASE
)
PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys('"“”…\u2013—', " ; ")
    | {chr(n): " " for n in (0x200B, 0xFE0F)}
)
BRACKETS = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
)
DROPPED = re.compile(r"[.?!,:;'`]|''|``|-{1,4}|\.{3,5}|[\U00010000-\U0010ffff]")
SIMPLE, SPACE = re.compile(r"[A-Za-z]+(?=\s|$)"), re.compile(r"\s*")


def words(text: str) -> list[str]:
    text = SPLITS.sub(
        lambda match: " ".join(g for g in match.groups() if g is not None), text.translate(PLAIN)
    )
    tokens, at = [], 0
    while (at := SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        matches = (
            [simple] if (simple := SIMPLE.match(text, at)) else [r.match(text, at) for r in RULES]
        )
        token = max((match[0] for match in matches if match), key=len)
        at += len(token)
        if not DROPPED.fullmatch(token):
            tokens += token.lower().translate(BRACKETS).split()
    return tokens
