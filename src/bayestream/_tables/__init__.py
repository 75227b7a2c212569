"""Reading and writing tables as people save them.

`reader.read_batches` joins the steps of reading, each of which can be used alone:

1. `layout.detect_layout`: the first bytes of delimited text -> its separator and header.
2. `delimited.parse_delimited`, `json_lines.parse_json_lines`: whole records -> a `Block` of cells.
3. `converter.Converter.convert`: a `Block` -> a `Batch` of the typed columns that a model reads.

What steps 1 and 3 decide (`Layout`, `Decisions`) is plain data: `dataclasses.asdict` makes it
JSON, and the constructor takes that back.
"""
