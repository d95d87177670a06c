import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from gradrail import GradrailError
from gradrail.service.storage.database import Database
from gradrail.service.storage.tables import Base


def test_the_migrations_produce_the_declared_schema(service):
    with service.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_release_is_refused(service):
    with service.database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(GradrailError, match="newer Gradrail"):
        service.database.migrate()


@pytest.mark.parametrize("url", ["jobs.db", "mysql://me:secret@host/db", "sqlite://"])
def test_an_unusable_url_shows_the_forms_and_hides_the_password(url):
    with pytest.raises(GradrailError, match="sqlite:///PATH") as raised:
        Database(url)
    assert "secret" not in str(raised.value)


def test_a_file_that_is_not_a_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "notes.db").write_text("my notes\n" * 100)
    with pytest.raises(GradrailError, match=r"notes\.db: file is not a database"):
        Database(f"sqlite:///{path}").migrate()
    assert path.read_text() == "my notes\n" * 100
