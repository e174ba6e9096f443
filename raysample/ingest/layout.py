"""How a text file is laid out: as the options say, then as its first lines declare, then in the
one way that they can be read. Where they leave two, the user says."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from raysample.ingest import banners, header, numbers
from raysample.ingest.banners import NO_BANNER, Banner
from raysample.ingest.header import Line
from raysample.ingest.records import BLANKS, Dialect, fields_of, read_blocks, records_of
from raysample.ingest.rows import InputError, Style, shown
from raysample.ingest.spec import EdgeTable, SplitFiles, TableSpec
from raysample.store.location import Location

_MARKERS, _DELIMITERS = "#%", "\t;,|"
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": BLANKS}
_SAMPLE_ROWS, _SAMPLE_SIZE, _SAMPLE_BLOCK = 200, 1 << 20, 1 << 14
# A first field that holds both ends, as in `1 2`, `a,b,c` or networkx's `a b {'weight': 1`
_SEVERAL_FIELDS = re.compile(r"\d+[ \t,;|]+\d+([ \t,;|].*)?|([^\s,;|]+[,;|]){2}\S.*|\S+ \S+ \{.*")
_DECIMAL_COMMA = re.compile(r"[^\s,]+ [^\s,]+ -?\d+,\d+")  # the line `a b 0,5`


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    skip: int  # the lines before the first row
    names: list[str]  # empty strings where a header gives none
    style: Style
    header: str | None = None  # as it is written
    banner: Banner = NO_BANNER
    is_adjacency: bool = False  # whether a row is a node and any number of neighbors


def find_layout(
    file: Location, spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> Layout | None:
    """None for a file without rows. A row with one of the names `asked` for is a header.
    `earlier` is the layout of the table's first file, if this is a later one."""
    markers = _MARKERS if spec.comments is None else spec.comments
    dialect = Dialect(comments=markers, encoding=spec.encoding)
    texts, comments, _ = _sample(file, dialect, spec.skip_lines)
    size_number, size_line = next(iter(texts.items()), (0, ""))
    banner = banners.from_comments(file, comments.get(1, ""), size_line)
    if banner.shape:
        dialect = replace(dialect, delimiter=BLANKS)
        return Layout(dialect, size_number, list(banner.names), Style(BLANKS), banner=banner)

    dialect = replace(dialect, delimiter=_delimiter(texts.values(), spec), quotes=spec.quotes)
    texts, comments, is_whole = _sample(file, dialect, spec.skip_lines)
    if not texts:
        return None
    rows = fields_of(pa.array(texts.values(), pa.string()), dialect)
    lines = [Line(str(file), *record, row) for record, row in zip(texts.items(), rows)]

    edges = spec if isinstance(spec, EdgeTable) and not isinstance(spec.file, SplitFiles) else None
    is_adjacency = edges is not None and (edges.adjacency or ".adjlist" in file.name.lower())
    if spec.header is not None:
        has_header = spec.header
    elif is_adjacency:
        has_header = header.declares_names(rows[0], asked)
    elif edges and not earlier and (counts := banners.from_counts(lines, is_whole)):
        banner, lines, has_header = counts, lines[1:], False
    else:
        if edges and not earlier and not (edges.x or edges.time or edges.weight):
            _check_is_edge_list(lines)
        lines, has_header = _table(lines, spec, asked, earlier)

    first = lines[0]
    decimal = spec.decimal or numbers.decimal_mark([f for line in lines for f in line.fields])
    style = Style(dialect.delimiter, decimal or (earlier.style.decimal if earlier else None))
    layout = Layout(dialect, first.number - 1, first.fields, style, None, banner, is_adjacency)
    if has_header:
        layout = _with_header(layout, lines)
    else:
        layout = replace(layout, names=[""] * max(len(first.fields), header.usual_width(lines)))
        if spec.delimiter is None and len(layout.names) > 1:
            _check_delimiter(lines, dialect.delimiter)
        if spec.comments is None and not header.VALUE.fullmatch(first.fields[0]):
            check_comments(file, comments, layout)
    return replace(layout, names=["node", "neighbors"]) if is_adjacency else layout


def _sample(
    file: Location, dialect: Dialect, skip: int
) -> tuple[dict[int, str], dict[int, str], bool]:
    """The first records and the comments among them, by line number; and whether that is all."""
    texts: dict[int, str] = {}
    comments: dict[int, str] = {}
    for block in read_blocks(file, dialect, skip, _SAMPLE_BLOCK):
        records = records_of(block, dialect)
        texts |= zip(records.lines.tolist(), records.texts[: _SAMPLE_ROWS + 1].to_pylist())
        comments |= records.comments
        is_large = len(texts) > header.TITLE_LINES and sum(map(len, texts.values())) > _SAMPLE_SIZE
        if len(texts) > _SAMPLE_ROWS or is_large:
            return texts, comments, False
    return texts, comments, True


def _table(
    lines: list[Line], spec: TableSpec, asked: Collection[str], earlier: Layout | None
) -> tuple[list[Line], bool]:
    """The lines below any title, and whether the first of them is a header."""
    table = header.below_title(lines, asked)
    if earlier and not earlier.header:
        has_header: bool | None = header.declares_names(table[0].fields, asked)
    else:
        has_header = header.is_header(table, asked, of_triples=isinstance(spec.file, SplitFiles))
    if has_header is False and (above := lines[: -len(table)]):
        header.check_is_title(above, table)
    header.check_no_header_follows(table, asked, bool(has_header))
    if has_header is None:
        remedy = f"--header or --no-header, or --skip-lines {table[0].number} if it is a title"
        if earlier:
            remedy = "--header if it is a header, or else put the first file's header above it"
        raise table[0].doubt(f"may be column names or a row. Pass {remedy}.")
    return table, has_header


def _with_header(layout: Layout, lines: list[Line]) -> Layout:
    """R quotes every name and word, and may write no name above the rows' names."""
    (_, number, text, names), *below = lines
    is_from_r = layout.dialect.quotes and text.count('"') == 2 * len(names)
    are_wider = all(len(line.fields) == len(names) + 1 and line.fields[-1] for line in below)
    return replace(
        layout,
        skip=number + text.count("\n"),
        names=["", *names] if is_from_r and below and are_wider else names,
        style=replace(layout.style, quotes_words=is_from_r),
        header=text,
    )


def _delimiter(lines: Collection[str], spec: TableSpec) -> str:
    """The mark that most lines have outside quotes. Blanks count only where no mark does."""
    if spec.delimiter is not None:
        delimiter = _NAMED_DELIMITERS.get(spec.delimiter, spec.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise InputError(
                f"The delimiter must be one character, 'tab' or 'space' (got {spec.delimiter!r})"
            )
        return delimiter
    text = "\n".join(lines)
    text = re.sub(r'"(?<![^\s;,|"]")[^"]*("|\Z)', "value", text) if spec.quotes else text
    found = [line.strip(" ") for line in text.split("\n")]
    counts = Counter(mark for line in found for mark in _DELIMITERS + BLANKS if mark in line)
    best = max(_DELIMITERS, key=counts.__getitem__)
    return BLANKS if 2 * counts[best] < len(found) < 2 * counts[BLANKS] else best


def _check_delimiter(lines: list[Line], delimiter: str) -> None:
    """Refuse a delimiter that occurs only after the ends, which another one separates."""

    def is_split_late(line: Line) -> bool:
        late = [bool(_SEVERAL_FIELDS.fullmatch(f)) for f in line.fields[:2]] == [True, False]
        return line.text[0] != '"' and (late or bool(_DECIMAL_COMMA.fullmatch(line.text)))

    doubtful = list(filter(is_split_late, lines))
    if 2 * len(doubtful) >= len(lines):
        other = re.findall(r"[\s,;|]", doubtful[0].fields[0])[0]
        a, b = ({"\t": "tab", BLANKS: "space"}.get(mark, repr(mark)) for mark in (other, delimiter))
        raise doubtful[0].doubt(
            f"may be split in two ways. Pass --delimiter {a} or --delimiter {b}."
        )


def check_comments(file: Location, comments: dict[int, str], layout: Layout) -> None:
    """Refuse a line such as `#tag,bob`, which may hold a key that starts with a comment marker."""
    delimiter = None if layout.dialect.delimiter == BLANKS else layout.dialect.delimiter
    for number, line in comments.items():
        if line[1:2] not in f" \t`{_MARKERS}" and len(line.split(delimiter)) == len(layout.names):
            raise InputError(
                f"{file}, line {number}: {shown(line)} may be a comment or a row. Pass --comments "
                f"'{line[0]}' if such lines are comments, or --comments '' if they are rows."
            )


def _check_is_edge_list(lines: list[Line]) -> None:
    """Integers in rows of these shapes have another usual meaning. Up to four columns are usual in
    an edge list: the ends, a weight and a time."""
    rows = [line.fields for line in lines]
    if not all(field.isdigit() for row in rows for field in row):
        return
    widths, otherwise = set(map(len, rows)), "or pass --no-header if each row is one edge."
    if len(widths) > 1 and len({row[0] for row in rows}) == len(rows):
        raise lines[0].doubt(f"may start an adjacency list. Pass --adjacency, {otherwise}")
    if len(rows) == 2 and min(widths) > 4:
        raise lines[0].doubt(f"may start an edge_index. Save it transposed, {otherwise}")
