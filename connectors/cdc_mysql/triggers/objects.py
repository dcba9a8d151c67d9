"""The definitions of the log table, the procedure that writes to it, and the triggers."""

from pymysql.constants import ER

from cdc_engine.changes import Op, TableSchema
from cdc_engine.connector import SourceSpec
from cdc_mysql.names import quoted
from cdc_mysql.server import DENIED, MISSING
from cdc_mysql.triggers import images
from cdc_triggers.dialect import NOTHING, UNREADABLE, Installation
from cdc_triggers.names import fitted, mark_of, number, relation_of

EVENTS = ("insert", "update", "delete")
MOVED = 20
"""The `op` of the old key of a row whose key has changed."""
NOW = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6))"
"""Only SYSDATE moves during a statement, and it is in the writer's time zone."""
_LONGEST_NAME = 64

# A trigger is not told its transaction. These give something that differs after each commit, or else NULL.
TRANSACTIONS = "performance_schema.events_transactions_current"
# PS_CURRENT_THREAD_ID() would go on naming the connection that first ran the cached trigger.
ON_MYSQL = f"(SELECT event_id FROM {TRANSACTIONS} WHERE thread_id = PS_THREAD_ID(writer) AND state = 'ACTIVE')"
ON_MARIADB = "IF(@@log_bin AND @@sql_log_bin, @@last_gtid, NULL)"

# Anything else, such as a deadlock, has undone the transaction or may have, and must reach the application.
_GONE = (*MISSING, ER.BAD_FIELD_ERROR, ER.SP_DOES_NOT_EXIST)
_NO_PERFORMANCE_SCHEMA = 1683
_HARMLESS = ", ".join(map(str, (*_GONE, *DENIED, ER.PROCACCESS_DENIED_ERROR, _NO_PERFORMANCE_SCHEMA)))


class Objects:
    def __init__(self, spec: SourceSpec, database: str) -> None:
        self.database, self.mark = database, mark_of(spec)
        self.log_name = fitted(spec.object_name, _LONGEST_NAME - 4) + "_log"
        self.procedure_name = fitted(spec.object_name, _LONGEST_NAME - 6) + "_write"
        self.log, self.procedure = quoted(database, self.log_name), quoted(database, self.procedure_name)
        self.drop_log = f"DROP TABLE IF EXISTS {self.log}"
        self.drop_procedure = f"DROP PROCEDURE IF EXISTS {self.procedure}"
        # The log's database is in it, since a trigger may be in another, beside those of a project of this name.
        self.prefix = f"{fitted(spec.object_name, _LONGEST_NAME - 29)}_{number(database) >> 47:04x}_"

    def create_log(self) -> str:
        return f"""
            CREATE TABLE {self.log} (
                id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
                unit varbinary(100) NOT NULL DEFAULT '',
                at bigint NOT NULL DEFAULT 0,
                relation bigint NOT NULL DEFAULT 0,
                shape bigint NOT NULL DEFAULT 0,
                op tinyint NOT NULL DEFAULT {NOTHING},
                image longblob
            ) ENGINE = InnoDB COMMENT = '{self.mark}'
        """

    def trigger_name(self, table: TableSchema, event: str) -> str:
        return f"{self.prefix}{relation_of(table):016x}_{event}"

    def create_trigger(self, table: TableSchema, event: str, body: str) -> str:
        schema, name = table.details["schema"], table.details["name"]
        trigger = quoted(schema, self.trigger_name(table, event))
        return f"CREATE TRIGGER {trigger} AFTER {event} ON {quoted(schema, name)} FOR EACH ROW {body}"

    def body(self, table: TableSchema, event: str) -> str:
        """Reading the row touches no table, so any error there is safe to catch."""
        old_key, new_key = (images.expression(table, row, table.key) for row in ("OLD", "NEW"))
        new = images.expression(table, "NEW")
        read = {
            "insert": f"becomes = {new}",
            "update": f"becomes = {new}, was = IF(becomes IS NULL, NULL, NULLIF({old_key}, {new_key}))",
            "delete": f"was = {old_key}",
        }[event]
        steps = f"""
    DECLARE was, becomes longblob;
    DECLARE CONTINUE HANDLER FOR {_HARMLESS} BEGIN END;
    BEGIN
        DECLARE EXIT HANDLER FOR SQLEXCEPTION SET was = NULL, becomes = NULL;
        SET {read};
    END;
    CALL {self.procedure}({relation_of(table)}, {Installation.of(table).shape}, was, becomes);
END"""
        return f"BEGIN DECLARE mark text DEFAULT '{self.stamp(steps)}';{steps}"

    def stamp(self, definition: str) -> str:
        """The catalog respells a definition, so it is known by a digest after the mark."""
        return f"{self.mark}/{number(definition):x}"

    def create_procedure(self, body: str) -> str:
        """Under LOCK TABLES, MariaDB fails a write if several triggers name the log table themselves."""
        return f"""
            CREATE PROCEDURE {self.procedure} (relation bigint, shape bigint, was longblob, becomes longblob)
            MODIFIES SQL DATA COMMENT '{self.stamp(body)}' {body}
        """

    def procedure_body(self, transaction: str) -> str:
        """Entries that share a `unit` are taken as one transaction.

        The variable tells this connection from any other, even one that a pool has reset, or that has its id after
        a restart.
        """
        entry = f"INSERT INTO {self.log} (unit, at, relation, shape, op, image) VALUES (unit, at, relation"
        return f"""BEGIN
    DECLARE unit varbinary(100);
    DECLARE writer bigint unsigned DEFAULT CONNECTION_ID();
    DECLARE at bigint DEFAULT {NOW};
    DECLARE CONTINUE HANDLER FOR {_HARMLESS} BEGIN END;
    SET @cdc_engine_writer = IFNULL(@cdc_engine_writer, UUID_SHORT());
    SET unit = CONCAT(@cdc_engine_writer, ' ', {transaction});
    SET unit = IFNULL(unit, UUID_SHORT());
    IF was IS NOT NULL THEN
        {entry}, shape, IF(becomes IS NULL, {Op.DELETE}, {MOVED}), was);
    END IF;
    IF becomes IS NOT NULL THEN
        {entry}, shape, {Op.UPDATE}, becomes);
    ELSEIF was IS NULL THEN
        {entry}, {UNREADABLE}, {NOTHING}, NULL);
    END IF;
END"""
