"""How a text file is laid out, judged by its first lines. Where they leave doubt, the user says."""

import re
import statistics
from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from raysample.ingest import banners, numbers
from raysample.ingest.banners import NO_BANNER, Banner
from raysample.ingest.names import is_usual, means, named_ends, untyped
from raysample.ingest.records import BLANKS, Dialect, fields_of, read_blocks, records_of
from raysample.ingest.rows import InputError, Style, shown
from raysample.ingest.spec import EdgeTable, SplitFiles, TableSpec
from raysample.store.location import Location

_MARKERS, _DELIMITERS = "#%", "\t;,|"
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": BLANKS}
_SAMPLE_ROWS, _SAMPLE_SIZE, _SAMPLE_BLOCK = 200, 1 << 20, 1 << 14
_TITLE_LINES = 6  # that may stand above a header
# A number, a date, or what stands for a missing one
_VALUE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eETZ]*|NA|NaN|nan|NULL|\\N|#N/A")
_NUMBERED = re.compile(r"(?P<stem>\D+)(0,(?P=stem)1|1,(?P=stem)2)")  # as in `gene1,gene2`
# A first field that holds both ends, as in `1 2`, `a,b,c` or networkx's `a b {'weight': 1`
_SEVERAL_FIELDS = re.compile(r"\d+[ \t,;|]+\d+([ \t,;|].*)?|([^\s,;|]+[,;|]){2}\S.*|\S+ \S+ \{.*")
_DECIMAL_COMMA = re.compile(r"[^\s,]+ [^\s,]+ -?\d+,\d+")  # the line `a b 0,5`

type Row = list[str]


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    skip: int  # the lines before the first row
    names: Row  # empty strings where a header gives none
    style: Style
    header: str | None = None  # as it is written
    banner: Banner = NO_BANNER
    is_adjacency: bool = False  # whether a row is a node and any number of neighbors


@dataclass(frozen=True)
class _Sample:
    """A file's first records, and the comments among them, by line number."""

    file: Location
    texts: dict[int, str]
    comments: dict[int, str]
    is_whole: bool

    @classmethod
    def of(cls, file: Location, dialect: Dialect, skip: int) -> _Sample:
        texts: dict[int, str] = {}
        comments: dict[int, str] = {}
        for block in read_blocks(file, dialect, skip, _SAMPLE_BLOCK):
            records = records_of(block, dialect)
            texts |= zip(records.lines.tolist(), records.texts[: _SAMPLE_ROWS + 1].to_pylist())
            comments |= records.comments
            is_large = len(texts) > _TITLE_LINES and sum(map(len, texts.values())) > _SAMPLE_SIZE
            if len(texts) > _SAMPLE_ROWS or is_large:
                return cls(file, texts, comments, is_whole=False)
        return cls(file, texts, comments, is_whole=True)

    def doubt(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.file}, line {number}: {shown(self.texts[number])} {problem}")


def find_layout(
    file: Location, spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> Layout | None:
    """None for a file without rows. A row with one of the names `asked` for is a header.
    `earlier` is the layout of the table's first file, if this is a later one."""
    markers = _MARKERS if spec.comments is None else spec.comments
    dialect = Dialect(comments=markers, encoding=spec.encoding)
    lines = _Sample.of(file, dialect, spec.skip_lines)
    size_number, size_line = next(iter(lines.texts.items()), (0, ""))
    banner = banners.from_comments(file, lines.comments.get(1, ""), size_line)
    if banner.shape:
        dialect = replace(dialect, delimiter=BLANKS)
        return Layout(dialect, size_number, list(banner.names), Style(BLANKS), banner=banner)

    dialect = replace(dialect, delimiter=_delimiter(lines, spec), quotes=spec.quotes)
    sample = _Sample.of(file, dialect, spec.skip_lines)
    rows = dict(zip(sample.texts, fields_of(pa.array(sample.texts.values(), pa.string()), dialect)))
    if not rows:
        return None
    start, has_header = next(iter(rows)), spec.header
    edges = spec if isinstance(spec, EdgeTable) and not isinstance(spec.file, SplitFiles) else None
    is_adjacency = edges is not None and (edges.adjacency or ".adjlist" in file.name.lower())
    if has_header is None and is_adjacency:
        has_header = _is_surely_header(rows[start], asked)
    elif has_header is None and edges and not earlier and (counts := _counts(sample, rows)):
        banner, start, has_header = counts, list(rows)[1], False
    elif has_header is None:
        if edges and not earlier and not (edges.x or edges.time or edges.weight):
            _check_is_edge_list(sample, rows)
        start, has_header = _find_header(sample, rows, spec, asked, earlier)

    first, *below = (row for number, row in rows.items() if number >= start)
    decimal = spec.decimal or numbers.decimal_mark([first, *below])
    style = Style(dialect.delimiter, decimal or (earlier.style.decimal if earlier else None))
    layout = Layout(dialect, start - 1, first, style, None, banner, is_adjacency)
    if has_header:
        layout = _with_header(layout, sample.texts[start], below)
    else:
        width = max(len(first), statistics.mode(map(len, below or [first])))
        layout = replace(layout, names=[""] * width)
        if spec.delimiter is None and width > 1:
            _check_delimiter(sample, rows, dialect)
        if spec.comments is None and not _VALUE.fullmatch(first[0]):
            check_comments(file, sample.comments, layout)
    return replace(layout, names=["node", "neighbors"]) if is_adjacency else layout


def check_comments(file: Location, comments: dict[int, str], layout: Layout) -> None:
    """Refuse a line such as `#tag,bob`, which may hold a key that starts with a comment marker."""
    delimiter = None if layout.dialect.delimiter == BLANKS else layout.dialect.delimiter
    for number, line in comments.items():
        if line[1:2] not in f" \t{_MARKERS}" and len(line.split(delimiter)) == len(layout.names):
            raise InputError(
                f"{file}, line {number}: {shown(line)} may be a comment or a row. Pass --comments "
                f"'{line[0]}' if such lines are comments, or --comments '' if they are rows."
            )


def _with_header(layout: Layout, header: str, below: list[Row]) -> Layout:
    """R quotes every name and word, and may write no name above the rows' names."""
    names = layout.names
    is_from_r = layout.dialect.quotes and header.count('"') == 2 * len(names)
    if is_from_r and below and all(len(row) == len(names) + 1 and row[-1] for row in below):
        names = ["", *names]
    skip, style = (
        layout.skip + 1 + header.count("\n"),
        replace(layout.style, quotes_words=is_from_r),
    )
    return replace(layout, skip=skip, names=names, style=style, header=header)


def _delimiter(lines: _Sample, spec: TableSpec) -> str:
    if spec.delimiter is not None:
        delimiter = _NAMED_DELIMITERS.get(spec.delimiter, spec.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise InputError(
                f"The delimiter must be one character, 'tab' or 'space' (got {spec.delimiter!r})"
            )
        return delimiter
    text = "\n".join(lines.texts.values())
    text = re.sub(r'"(?<![^\s;,|"]")[^"]*("|\Z)', "value", text) if spec.quotes else text
    found = [line.strip(" ") for line in text.split("\n")]
    counts = {mark: sum(mark in line for line in found) for mark in _DELIMITERS + BLANKS}
    best = max(_DELIMITERS, key=counts.__getitem__)
    return BLANKS if 2 * counts[best] < len(found) < 2 * counts[BLANKS] else best


def _check_delimiter(sample: _Sample, rows: dict[int, Row], dialect: Dialect) -> None:
    """Refuse a delimiter that occurs only after the ends, which another one separates."""

    def is_split_late(line: str, row: Row) -> bool:
        late = [bool(_SEVERAL_FIELDS.fullmatch(field)) for field in row[:2]] == [True, False]
        return not line.startswith('"') and (late or bool(_DECIMAL_COMMA.fullmatch(line)))

    doubtful = [number for number, row in rows.items() if is_split_late(sample.texts[number], row)]
    if 2 * len(doubtful) >= len(rows):
        other = re.findall(r"[\s,;|]", rows[doubtful[0]][0])[0]
        a, b = ({"\t": "tab", BLANKS: "space"}.get(d, repr(d)) for d in (other, dialect.delimiter))
        problem = f"may be split in two ways. Pass --delimiter {a} or --delimiter {b}."
        raise sample.doubt(doubtful[0], problem)


def _counts(sample: _Sample, rows: dict[int, Row]) -> Banner | None:
    """Counts like those of a tiny graph or of a tree may also be an edge, as atop a chain."""
    (start, first), *below = rows.items()
    counts = banners.from_counts(first, [row for _, row in below], sample.is_whole)
    if counts is None or int(first[-1]) > max(int(first[0]), 3):
        return counts
    if " " in sample.texts[start]:
        problem = "may be an edge or the graph's counts. Pass --no-header or --skip-lines"
        raise sample.doubt(start, f"{problem} {start}.")
    return None


def _check_is_edge_list(sample: _Sample, rows: dict[int, Row]) -> None:
    """Integers in rows of these shapes have another usual meaning. Up to four columns are usual in
    an edge list: the ends, a weight and a time."""
    if not all(field.isdigit() for row in rows.values() for field in row):
        return
    start, widths = next(iter(rows)), {len(row) for row in rows.values()}
    otherwise = "or pass --no-header if each row is one edge."
    if len(widths) > 1 and len({row[0] for row in rows.values()}) == len(rows):
        raise sample.doubt(start, f"may start an adjacency list. Pass --adjacency, {otherwise}")
    if len(rows) == 2 and min(widths) > 4:
        raise sample.doubt(start, f"may start an edge_index. Save it transposed, {otherwise}")


def _find_header(
    sample: _Sample,
    rows: dict[int, Row],
    spec: TableSpec,
    asked: Collection[str],
    earlier: Layout | None,
) -> tuple[int, bool]:
    """The line on which the table starts, below any title, and whether that line is a header."""
    lines, table = list(rows), list(rows.values())
    top, width = lines[0], statistics.mode(map(len, table[1:] or table))
    start = next((n for at, n in enumerate(lines) if not _is_title(table[at:], width, asked)), top)
    first, *below = (row for number, row in rows.items() if number >= start)
    has_header = _is_surely_header(first, asked) or _is_header(first, below)
    if has_header is None and isinstance(spec.file, SplitFiles):  # triples seldom have a header
        has_relation = any(means(field, "relation") for field in first)
        has_header = bool(named_ends(first, of_triples=True)) or (None if has_relation else False)
    if earlier and not earlier.header and not _is_surely_header(first, asked):
        has_header = False
    above = [row for number, row in rows.items() if number < start]
    is_above_numbers = all(_VALUE.fullmatch(row[0]) is None for row in above) and first[0].isdigit()
    if above and has_header is False and not is_above_numbers:
        raise sample.doubt(
            top,
            f"does not have the {width} field(s) of the lines below it. If it is a title, pass "
            f"--skip-lines {start - 1}; otherwise pass --header or --no-header.",
        )
    later = [number for number in rows if number > start and rows[number] != first]
    is_sure = _has_name(first, asked) or named_ends(first)
    for at, number in enumerate([] if is_sure else later[:_TITLE_LINES]):
        is_second = has_header and at == 0 and len(below) > 2
        if _names_columns(rows[number]) or (is_second and _is_header(below[0], below[1:])):
            raise sample.doubt(
                number,
                f"looks like column names. Pass --skip-lines {number - 1} if a title is above it, "
                "or else --header or --no-header.",
            )
    if has_header is None:
        remedy = f"--header or --no-header, or --skip-lines {start} if it is a title"
        if earlier:
            remedy = "--header if it is a header, or else put the first file's header above it"
        raise sample.doubt(start, f"may be column names or a row. Pass {remedy}.")
    return start, has_header


def _is_title(rows: list[Row], width: int, asked: Collection[str]) -> bool:
    """Whether the first of them does not fit into the table."""
    row, *below = rows
    if width > 1 and not any(row[1:]):
        return True
    is_wider = bool(below) and sum(map(bool, row)) > max(map(len, below))
    return (len(row) < width or is_wider) and not _is_surely_header(row, asked)


def _names_columns(row: Row) -> bool:
    """Whether a row is a header on its own evidence. Keys such as `node1` are none."""
    words = [field for field in row if field and not field[-1].isdigit()]
    return bool(named_ends(words)) or sum(map(is_usual, words)) == sum(map(bool, row)) > 1


def _has_name(row: Row, asked: Collection[str]) -> bool:
    words = {untyped(field) for field in row if not _VALUE.fullmatch(field)}
    return not words.isdisjoint(map(untyped, asked))


def _is_surely_header(row: Row, asked: Collection[str]) -> bool:
    return _has_name(row, asked) or _names_columns(row)


def _is_header(first: Row, rows: list[Row]) -> bool | None:
    """By how it differs from the rows below. None where they leave it open."""
    rows = [row for row in rows if row != first]  # joined files repeat the header
    words = [field for field in first if field and not _VALUE.fullmatch(field)]
    has_values = len(words) < sum(map(bool, first))
    for at, field in enumerate(first):
        are_values = [bool(_VALUE.fullmatch(row[at])) for row in rows if row[at:] and row[at]]
        if not _VALUE.fullmatch(field):
            if field and 2 * sum(are_values) > len(are_values):  # a word above numbers
                return True if not has_values or all(map(is_usual, words)) else None
        elif at < 2 and len(are_values) > 1 and not any(are_values):  # a number above words
            return False if any(word in row for row in rows for word in words) else None
    shapes = (_shape(field) for row in rows for field in row)
    if has_values or not set(map(_shape, words)).isdisjoint(shapes):  # as `ann` or `user7` recurs
        recurs = any(word in row for row in rows for word in words)
        is_numbered = _NUMBERED.fullmatch(",".join(first[:2]))
        return None if is_numbered and (named_ends(first) or not recurs) else False
    return True if sum(map(is_usual, words)) >= min(len(words), 2) else None


def _shape(value: str) -> str:
    return re.sub(r"\d+", "0", value)
