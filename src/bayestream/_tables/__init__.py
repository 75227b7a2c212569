"""Reading and writing tables as people save them.

1. `feeds`: an input -> its format, and its bytes as UTF-8.
2. `text`: those bytes -> whole `records`, and by `delimited` or `json_lines` a `FileBlock` of cells
   for each run of them. `parquet` and `workbook` give blocks too.
3. `converter`: a `FileBlock` -> a `FileBatch` of the typed columns that a model reads.

`reader.read_batches` runs these over finished files, and `streaming.StreamReader` over text that is
still arriving. All that they decide about an input is in its `text.Position`, which is plain data.
"""
