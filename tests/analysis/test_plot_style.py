import matplotlib

import pgjax


def test_pdf_embeds_truetype_fonts_and_rc_params_are_unchanged(make_synthetic_result):
    font_type = matplotlib.rcParams["pdf.fonttype"]
    pdf = pgjax.plot_curves(make_synthetic_result([[1, 2]])).to_bytes("pdf")
    assert b"/Type3" not in pdf and b"/FontFile2" in pdf
    assert matplotlib.rcParams["pdf.fonttype"] == font_type != 42
