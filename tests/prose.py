"""A few real sentences in several languages, for the checks that look at the text itself."""

EN = ["Go home.", "The weather is very nice this morning.", "We are waiting for the next train.",
      "She has written three letters to her brother."]  # fmt: skip
FR = ["Rentre chez toi.", "Il fait très beau ce matin.", "Nous attendons le prochain train.",
      "Elle a écrit trois lettres à son frère."]  # fmt: skip
DE = ["Geh nach Hause.", "Das Wetter ist heute Morgen sehr schön.", "Wir warten auf den Zug.",
      "Sie hat ihrem Bruder drei Briefe geschrieben."]  # fmt: skip
ID = ["Pulanglah ke rumah.", "Cuacanya sangat cerah pagi ini.", "Kami menunggu kereta berikutnya.",
      "Dia telah menulis tiga surat untuk kakaknya."]  # fmt: skip
RU = ["Иди домой.", "Сегодня утром очень хорошая погода.", "Мы ждём следующий поезд.",
      "Она написала брату три письма."]  # fmt: skip
ZH = ["回家吧。", "今天早上天气很好。", "我们在等下一班火车。", "她给哥哥写了三封信。"]
PAIRS = list(zip(EN, FR, strict=True))


def table(header, *columns, separator=","):
    """A table's lines. A header of None is left out."""
    rows = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
    return rows if header is None else [header, *rows]
