"""Documents as Python's libraries save them.

Run as a program, it has LibreOffice save the fixtures of `agentfs-documents` again.
"""

import base64
import datetime
import io
import random
import subprocess
import tempfile
from pathlib import Path

import docx
import nbformat
import openpyxl
import pptx
from openpyxl.comments import Comment
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfbase import cidfonts, pdfmetrics
from reportlab.platypus import PageBreak, Paragraph, SimpleDocTemplate

FIXTURES = Path(__file__).parents[2] / "agentfs-documents/tests/fixtures"
PHRASE = "refund within thirty days"


def saved(save, **options):
    file = io.BytesIO()
    save(file, **options)
    return file.getvalue()


def noise(width, height):
    return Image.frombytes("RGB", (width, height), random.Random(1).randbytes(width * height * 3))


def word():
    document = docx.Document()
    document.add_heading("Returns", 1)
    paragraph = document.add_paragraph("We re")
    paragraph.add_run("fund wit").bold = True
    paragraph.add_run("hin thirty days. 退款政策 & <more>")
    document.add_paragraph("Keep the receipt", "List Number")
    document.add_paragraph("Bring the box", "List Number")
    document.add_heading("Fees", 2)
    for row, texts in zip(document.add_table(2, 2).rows, ["Item Fee", "Sofa 20"], strict=True):
        row.cells[0].text, row.cells[1].text = texts.split()
    document.add_paragraph("--- Page 9 of 9 ---")
    document.sections[0].footer.paragraphs[0].text = "Confidential"
    return saved(document.save)


def excel():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "销售"
    sheet.append(["Date", "Amount", "Share", None, "Paid"])
    sheet.append([datetime.date(2026, 3, 1), 1234.5, 0.256, None, True])
    sheet.append([datetime.time(9, 5), -7, 0.1 + 0.2, "=B2*2"])
    formats = {"A2": "d mmm yyyy", "B2": '"$"#,##0.00', "C2": "0.0%", "B3": "0.00;(0.00)"}
    for address, code in (formats | {"A3": "hh:mm"}).items():
        sheet[address].number_format = code
    sheet["AB7"] = "far\naway"
    terms = book.create_sheet("Terms")
    terms["B1"] = f"We {PHRASE}."
    terms["B1"].comment = Comment("Ask Legal", "")
    # Enough strings that an XLS splits some between its records.
    for number in range(600):
        terms.append([f"clause 条 {number}" if number % 2 else f"clause number {number}"])
    return saved(book.save)


def slides():
    talk = pptx.Presentation()
    first = talk.slides.add_slide(talk.slide_layouts[1])
    first.shapes.title.text = "Policy"
    first.placeholders[1].text = "Be kind\n善待顾客"
    first.notes_slide.notes_text_frame.text = f"Say that we {PHRASE}."
    second = talk.slides.add_slide(talk.slide_layouts[6])
    table = second.shapes.add_table(1, 2, 0, 0, 4_000_000, 500_000).table
    table.cell(0, 0).text, table.cell(0, 1).text = "Sofa", "20"
    data = CategoryChartData()
    data.categories = ["North", "East", "South"]
    data.add_series("Returns", [0.3, None, 0.5], "0%")
    second.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 1_000_000, 4_000_000, 4_000_000, data)
    return saved(talk.save)


def pdf(**options):
    pdfmetrics.registerFont(cidfonts.UnicodeCIDFont("STSong-Light"))
    style = getSampleStyleSheet()["Normal"]
    # The phrase is broken over two lines.
    start = (
        "Customers who are unhappy with any of the goods that they have bought here may ask for a"
    )
    story = [
        Paragraph("Terms", style),
        PageBreak(),
        Paragraph(f"{start} {PHRASE}.", style),
        Paragraph('<font name="STSong-Light">退款政策</font>', style),
    ]
    return saved(lambda file: SimpleDocTemplate(file, **options).build(story))


def notebook():
    v4, plot = nbformat.v4, base64.b64encode(saved(noise(90, 90).save, format="PNG")).decode()
    outputs = [
        v4.new_output("stream", text="10%\r100%\n"),
        v4.new_output("display_data", {"image/png": plot, "text/plain": "<Figure>"}),
        v4.new_output("error", ename="E", evalue="", traceback=["\x1b[31mKeyError\x1b[0m: 'a'"]),
    ]
    cells = [
        v4.new_markdown_cell(f"# 退款\nWe {PHRASE}."),
        v4.new_code_cell('if days < 30:\n    print("yes")', outputs=outputs),
    ]
    return nbformat.writes(v4.new_notebook(cells=cells)).encode()


def save_with_libreoffice():
    with tempfile.TemporaryDirectory() as scratch:
        sales, talk = Path(scratch, "sales.xlsx"), Path(scratch, "talk.pptx")
        sales.write_bytes(excel())
        talk.write_bytes(slides())
        report = FIXTURES / "report.fodt"
        for source, formats in [(report, "docx pdf"), (sales, "xlsx xls ods"), (talk, "pptx")]:
            for name in formats.split():
                convert = ["soffice", "--headless", "--convert-to", name, "--outdir", FIXTURES]
                subprocess.run([*convert, source], check=True)


if __name__ == "__main__":
    save_with_libreoffice()
