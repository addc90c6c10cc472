"""Documents as real programs save them, through the tools and through Deep Agents' calls."""

import base64
import io
import json

import nbformat
import openpyxl
import pytest
import samples
from agentfs_deepagents import Tools, langchain_tools, open_backend, open_config
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from samples import FIXTURES, PHRASE, saved

FILES = {
    "/lib/a.docx": samples.word(),
    "/lib/a.ipynb": samples.notebook(),
    "/lib/a.pdf": samples.pdf(),
    "/lib/a.pptx": samples.slides(),
    "/lib/a.xlsx": samples.excel(),
} | {f"/office/{it.name}": it.read_bytes() for it in FIXTURES.iterdir() if it.suffix != ".fodt"}

CHINESE = (
    "顾客如果对所购买的任何商品感到不满意，都可以凭借收据和完整的包装"
    "在三十天之内向本店申请全额退款，本店不收取手续费。"
)
SALES = """--- Sheet "销售" ---
Row 1: Date | Amount | Share |  | Paid
Row 2: 1 Mar 2026 | $1,234.50 | 25.6% |  | TRUE
Row 3: 09:05 | (7.00) | 0.3 | 2469
Row 7: [AB7] far away
--- Sheet "Terms" ---
Row 1:  | We refund within thirty days.
"""
TALK = """--- Slide 1 of 2 ---
# Policy
Be kind
善待顾客
Speaker notes: Say that we refund within thirty days.
--- Slide 2 of 2 ---
| Sofa | 20 |
[Chart]"""
STARTS = {
    "/lib/a.docx": """--- Document ---
# Returns
We refund within thirty days. 退款政策 & <more>
1. Keep the receipt
2. Bring the box
## Fees
| Item | Fee |
| Sofa | 20 |
--- Page 9 of 9 ---\x20
--- Headers and footers ---
Confidential
""",
    "/lib/a.ipynb": """--- Cell 1 of 2, markdown ---
# 退款
We refund within thirty days.
--- Cell 2 of 2, code ---
if days < 30:
    print("yes")
--- Cell 2 of 2, output ---
100%
<Figure>
[Image: image/png, 33 KB in the file]
KeyError: 'a'
""",
    "/lib/a.pdf": "--- Page 1 of 2 ---\nTerms\n--- Page 2 of 2 ---\nCustomers who are unhappy with"
    f" any of the goods that they have bought here may ask for a {PHRASE}.\n退款政策\n",
    "/lib/a.pptx": TALK + "\n|  | North | East | South |\n| Returns | 30% |  | 50% |\n",
    "/lib/a.xlsx": SALES.replace("2469", "=B2*2"),
    "/office/report.docx": f"""--- Document ---
# Returns
The office will refund within thirty days.[^2]
4. Bring
  (a) the receipt
  (b) the box
{CHINESE}
| Café | שלום עולם |
--- Footnotes ---
[^2]: Not for food.
""",
    "/office/report.pdf": f"""--- Page 1 of 2 ---
Returns
The office will refund within thirty days.1
4.Bring
(a)the receipt
(b)the box
1 Not for food.
--- Page 2 of 2 ---
{CHINESE}
Café  שלום עולם
""",
    "/office/sales.ods": SALES,
    "/office/sales.xls": SALES,
    "/office/sales.xlsx": SALES,
    "/office/talk.pptx": TALK,
}


def with_documents(tmp_path, files, url="state:", more=""):
    config = tmp_path / "agentfs.toml"
    config.write_text(f"backend = '{url}'\n[documents]\n{more}")
    backend = open_config(config)
    assert not any(it.error for it in backend.upload_files(list(files.items())))
    return backend, Tools(backend, page_lines=1000)


def text_of(tools, path, **arguments):
    reply = tools.call("read_file", {"file_path": path, **arguments})
    assert not reply.is_error, reply.text
    return "".join(line.partition("  ")[2] + "\n" for line in reply.text.split("\n"))


def blocks_of(tools, path, **arguments):
    [read] = [tool for tool in langchain_tools(tools) if tool.name == "read_file"]
    call = {"type": "tool_call", "name": read.name, "id": "1"}
    return read.invoke(call | {"args": {"file_path": path, **arguments}}).content


def test_each_format_reads_right_and_is_searched_at_the_same_lines(url, tmp_path):
    backend, tools = with_documents(tmp_path, FILES, url)
    # The second search is the cache's.
    for _ in range(2):
        found = backend.grep(PHRASE).matches
        assert [it["path"] for it in found] == sorted(STARTS)
    for match in found:
        text = text_of(tools, match["path"])
        assert text.startswith(STARTS[match["path"]]), match["path"]
        assert text.split("\n")[match["line"] - 1] == match["text"]
    assert backend.download_files(["/lib/a.docx"])[0].content == FILES["/lib/a.docx"]


@pytest.mark.parametrize("name", ["sales.xls", "sales.ods", "sales.xlsx"])
def test_every_string_of_a_long_sheet_is_there(tmp_path, name):
    _, tools = with_documents(tmp_path, FILES)
    text = text_of(tools, f"/office/{name}")
    for it in range(600):
        assert f"Row {it + 2}: clause {'条' if it % 2 else 'number'} {it}\n" in text
    assert ("Note on B1: Ask Legal" in text) == (name != "sales.xls")


def test_a_page_and_a_match_say_where_they_are(tmp_path):
    _, tools = with_documents(tmp_path, FILES)
    page = tools.call("read_file", {"file_path": "/lib/a.docx", "offset": 6, "limit": 1}).text
    assert page.startswith('[Section "Fees", continued.]\n7  | Item | Fee |\n[Lines 7-7 of 11.')
    search = {"pattern": "退款政策", "glob": "*.pdf", "output_mode": "content"}
    assert tools.call("grep", search).text == "/lib/a.pdf:\n  [Page 2 of 2]\n  5: 退款政策"


def test_the_file_itself_can_still_be_had(tmp_path):
    backend, tools = with_documents(tmp_path, FILES)
    assert json.loads(text_of(tools, "/lib/a.ipynb", raw=True, limit=999))["nbformat"] == 4
    [block] = blocks_of(tools, "/lib/a.pdf", raw=True)
    assert base64.b64decode(block["base64"]) == FILES["/lib/a.pdf"]
    # Deep Agents makes a media block of anything that is named as one.
    assert base64.b64decode(backend.read("/lib/a.pdf").file_data["content"]) == FILES["/lib/a.pdf"]


def test_an_edited_notebook_is_as_nbformat_would_save_it(tmp_path):
    backend, _ = with_documents(tmp_path, FILES)
    old, new = '30:\n    print("yes")', '31:\n    print("是")\n    done = True'
    assert backend.edit("/lib/a.ipynb", old, new).occurrences == 1
    expected = nbformat.reads(FILES["/lib/a.ipynb"].decode(), 4)
    expected.cells[1].source = expected.cells[1].source.replace(old, new)
    assert backend.download_files(["/lib/a.ipynb"])[0].content.decode() == nbformat.writes(expected)


def scan(*, with_a_page_of_text):
    def draw(file):
        canvas = Canvas(file)
        canvas.drawImage(ImageReader(samples.noise(20, 30)), 0, 0, 595, 842)
        if with_a_page_of_text:
            canvas.showPage()
            canvas.drawString(50, 500, PHRASE)
        canvas.save()

    return saved(draw)


def test_what_cannot_be_read_is_named_and_stops_nothing(tmp_path):
    files = {
        "/cut.docx": FILES["/lib/a.docx"][:9000],
        "/locked.pdf": samples.pdf(encrypt="secret"),
        "/mixed.pdf": scan(with_a_page_of_text=True),
        "/page.xls": f"<html>{PHRASE}</html>".encode(),
        "/scan.pdf": scan(with_a_page_of_text=False),
    }
    _, tools = with_documents(tmp_path, files)
    for _ in range(2):
        assert tools.call("grep", {"pattern": PHRASE}).text.split("\n") == [
            "/mixed.pdf",
            "/page.xls",
            "[Not searched: /cut.docx: is damaged, or is not the document that its name says.]",
            "[Not searched: /locked.pdf: is encrypted, and needs a password.]",
            "[Not searched: /mixed.pdf: some of its pages, which are scans or are damaged.]",
            "[Not searched: /scan.pdf: is scanned, or has no text that can be read.]",
        ]
    assert "needs a password" in tools.call("read_file", {"file_path": "/locked.pdf"}).text
    assert [block["type"] for block in blocks_of(tools, "/scan.pdf")] == ["file", "text"]


def test_a_damaged_page_is_told_of(tmp_path):
    whole = FILES["/lib/a.pdf"]
    at = whole.rindex(b"endstream") - 60
    _, tools = with_documents(tmp_path, {"/a.pdf": whole[:at] + b"!" * 30 + whole[at + 30 :]})
    assert "some of its pages" in tools.call("grep", {"pattern": "absent"}).text
    assert "[This page is damaged" in text_of(tools, "/a.pdf").partition("Page 2")[2]


def test_a_form_has_its_fields_names_and_its_notes(tmp_path):
    def draw(file):
        canvas = Canvas(file)
        canvas.acroForm.textfield(name="Seller", value="Bob")
        canvas.acroForm.checkbox(name="Insured", checked=True)
        canvas.acroForm.checkbox(name="Smoker", checked=False)
        canvas.textAnnotation("Ask Ann — 问")
        canvas.showPage()
        canvas.save()

    _, tools = with_documents(tmp_path, {"/a.pdf": saved(draw)})
    assert text_of(tools, "/a.pdf").split("\n")[1:-1] == [
        "[Field Seller: Bob]",
        "[Field Insured: Yes]",
        "[Field Smoker: Off]",
        "[Note: Ask Ann — 问]",
    ]


def test_numbers_are_rounded_as_a_sheet_does(tmp_path):
    cases = [
        (1999999, '0,,"M"', "2M"),
        (0.285, "0%", "29%"),
        (1.005, "0.00", "1.01"),
        (1234567, "#,##0", "1,234,567"),
        (42, "00000", "00042"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (4111111111111111, "0", "4111111111111111"),
    ]
    book = openpyxl.Workbook()
    for row, (value, code, _) in enumerate(cases, 1):
        book.active.cell(row, 1, value).number_format = code
    _, tools = with_documents(tmp_path, {"/a.xlsx": saved(book.save)})
    rows = text_of(tools, "/a.xlsx").split("\n")[1:-1]
    assert [row.partition(": ")[2] for row in rows] == [shown for _, _, shown in cases]


def test_our_tools_read_documents_over_any_backend():
    backend = open_backend("state:")
    backend.upload_files([("/a.docx", FILES["/lib/a.docx"])])
    assert Tools(backend).call("grep", {"pattern": PHRASE}).text == "/a.docx"


def test_with_documents_off_a_search_says_so(tmp_path):
    (tmp_path / "off.toml").write_text("backend = 'state:'\ndocuments.enabled = false")
    backend = open_config(tmp_path / "off.toml")
    backend.upload_files([("/a.docx", FILES["/lib/a.docx"])])
    tools = Tools(backend)
    assert tools.call("grep", {"pattern": PHRASE}).text == (
        "No matches found.\n[PDF and Office documents were not searched: /a.docx.]"
    )
    assert "raw" not in tools.definitions("anthropic")[1]["input_schema"]["properties"]


def sideways():
    """Its top is red, once it is turned as its EXIF says."""
    image, exif = Image.new("RGB", (60, 40), "blue"), Image.Exif()
    image.paste("red", (0, 0, 30, 40))
    exif[0x0112] = 6
    return saved(image.save, format="JPEG", exif=exif)


@pytest.mark.parametrize(
    ("content", "told", "size"),
    [
        (saved(Image.new("RGB", (4200, 42), "red").save, format="PNG"), "4200 by 42", (2000, 20)),
        (saved(Image.new("RGB", (20, 2500), "red").save, format="JPEG"), "20 by 2500", (16, 2000)),
        (saved(Image.new("RGB", (9, 7), "red").save, format="BMP"), "9 by 7", (9, 7)),
        (saved(Image.new("RGB", (9, 7), "red").save, format="TIFF"), "9 by 7", (9, 7)),
        (sideways(), "40 by 60", (40, 60)),
    ],
    ids=["wide", "tall", "bmp", "tiff", "sideways"],
)
def test_an_image_is_fitted_and_its_size_is_told(tmp_path, content, told, size):
    _, tools = with_documents(tmp_path, {"/picture": content})
    block, note = blocks_of(tools, "/picture")
    image = Image.open(io.BytesIO(base64.b64decode(block["base64"])))
    assert (image.size, image.get_format_mimetype()) == (size, block["mime_type"])
    assert image.format in ("PNG", "JPEG") and told in note["text"]
    assert all(image.getpixel((x, 0))[0] > 200 for x in (0, image.width - 1))


def test_a_heavy_image_is_made_light_and_a_light_one_is_left(tmp_path):
    heavy, light = (saved(samples.noise(it, it).save, format="PNG") for it in (520, 50))
    _, tools = with_documents(tmp_path, {"/heavy.png": heavy, "/light.png": light})
    assert len(blocks_of(tools, "/heavy.png")[0]["base64"]) < 1_000_000 < len(heavy) * 4 / 3
    [block] = blocks_of(tools, "/light.png")
    assert base64.b64decode(block["base64"]) == light
