"""Prints, as JSON, what pydruid and SQLAlchemy see through the gateway. Arguments: port, API key, table."""

import json
import sys

import sqlalchemy
from pydruid.db import connect  # type: ignore[import-untyped]


def main(port: str, key: str, table_name: str) -> None:
    cursor = connect(host="127.0.0.1", port=int(port), user="tenant", password=key).cursor()
    cursor.execute(f"SELECT note, qty FROM {table_name} WHERE note = %(note)s", {"note": "it's"})
    result: dict[str, object] = {"pydruid": [list(row) for row in cursor]}

    engine = sqlalchemy.create_engine(f"druid://tenant:{key}@127.0.0.1:{port}/druid/v2/sql")
    inspector = sqlalchemy.inspect(engine)
    columns = inspector.get_columns(table_name, schema="druid")
    result["schemas"] = inspector.get_schema_names()
    result["tables"] = inspector.get_table_names(schema="druid")
    result["columns"] = [[column["name"], type(column["type"]).__name__] for column in columns]

    table = sqlalchemy.Table(table_name, sqlalchemy.MetaData(), schema="druid", autoload_with=engine)
    total = sqlalchemy.func.sum(table.c.qty).label("total")
    statement = sqlalchemy.select(table.c.note, total).where(table.c.qty > 1).group_by(table.c.note)
    with engine.connect() as connection:
        result["sqlalchemy"] = [list(row) for row in connection.execute(statement.order_by(total).limit(10))]
    json.dump(result, sys.stdout)


main(*sys.argv[1:])
