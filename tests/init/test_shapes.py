"""Whole schemas become stars that answer as their sources do, with no editing."""

import pytest

from tests.init import schemas
from tests.init.stars import Project
from tests.support.mysql import MySQLSource

# For each shape, a question to the source and the same one to the star.
QUESTIONS = {
    "rentals": (
        """
        select country, title, sum(amount) from payment p join customer using (customer_id)
        join address using (address_id) join city using (city_id) join country using (country_id)
        left join rental r on r.rental_id = p.rental_id
        left join inventory using (inventory_id) left join film using (film_id) group by 1, 2
        """,
        """
        select country, title, sum(amount) from star.fact_payment join star.dim_customer using (customer_key)
        join star.dim_film using (film_key) group by all
        """,
    ),
    "music": (
        """
        select a."Name", e."LastName", sum(l."UnitPrice" * "Quantity") from "InvoiceLine" l
        join "Invoice" using ("InvoiceId") join "Customer" using ("CustomerId") join "Track" using ("TrackId")
        left join "Employee" e on "EmployeeId" = "SupportRepId" left join "Album" using ("AlbumId")
        left join "Artist" a using ("ArtistId") group by 1, 2
        """,
        """
        select artist_name, support_rep_last_name, sum(f.unit_price * quantity) from star.fact_invoice_line f
        join star.dim_track using (track_key) join star.dim_customer using (customer_key) group by all
        """,
    ),
    "traders": (
        """
        select "CategoryName", boss."LastName", sum("Quantity") from "Order Details" join "Orders" using ("OrderID")
        join "Products" using ("ProductID") left join "Categories" using ("CategoryID")
        left join "Employees" e using ("EmployeeID") left join "Employees" boss on boss."EmployeeID" = e."ReportsTo"
        group by 1, 2
        """,
        """
        select category_name, reports_to_last_name, sum(quantity) from star.fact_order_details
        join star.dim_product using (product_key) join star.dim_employee using (employee_key) group by all
        """,
    ),
    "parts": (
        """
        select r_name, p_brand, sum(l_extendedprice) from lineitem join orders on o_orderkey = l_orderkey
        join customer on c_custkey = o_custkey join nation on n_nationkey = c_nationkey
        join region on r_regionkey = n_regionkey join part on p_partkey = l_partkey group by 1, 2
        """,
        """
        select region_name, brand, sum(extendedprice) from star.fact_lineitem
        join star.dim_customer using (customer_key) join star.dim_part using (part_key) group by all
        """,
    ),
    "clinic": (
        """
        select d.name, c.name, sum(dose) from prescriptions join drugs d on d.code = drug_code
        join appointments a on a.id = appointment_id join patients p on p.id = patient_id
        left join addresses b on b.id = billing_address_id left join countries c on c.code = country_code group by 1, 2
        """,
        """
        select d.name, billing_address_country_name, sum(dose) from star.fact_prescriptions
        join star.dim_drug d using (drug_key) join star.dim_patient using (patient_key) group by all
        """,
    ),
    "airline": (
        """
        select a.status, o.name, sum(fare) from ticket_segments join flights f on f.id = flight_id
        left join airframes a using (tail_number) left join routes r on r.id = route_id
        left join airports o on iata = origin group by 1, 2
        """,
        """
        select a.status, o.name, sum(fare) from star.fact_ticket_segments
        join star.dim_airframe a using (airframe_key)
        join star.dim_airport o on o.airport_key = origin_key group by all
        """,
    ),
    "university": (
        """
        select c.Title, t.Name, sum(Score) from Submission join Assessment using (AssessmentID)
        left join Section using (SectionID) left join Course c using (CourseCode) left join Term t using (TermID)
        group by 1, 2
        """,
        """
        select section_course_title, section_term_name, sum(score) from star.fact_submission
        join star.dim_assessment using (assessment_key) group by all
        """,
    ),
}


def started(shape, url, folder):
    schemas.make(schemas.script_of(shape), url)
    project = Project(url, folder).run()
    project.assert_sound()
    plain, starred = QUESTIONS[shape]
    with schemas.engine_of(url).connect() as connection:
        expected = connection.exec_driver_sql(plain.replace('"', "`") if url.startswith("mysql") else plain).all()
    assert len(expected) > 3
    assert {(a, b, float(sum_ or 0)) for a, b, sum_ in project.rows(starred)} == {
        (a, b, float(n or 0)) for a, b, n in expected
    }
    return project


def test_a_rental_shop_on_postgres_is_followed_into_its_history(source, tmp_path):
    project = started("rentals", source.url, tmp_path)
    assert set(project.started.tables.values()) == {"log"}
    assert {name for name in project.models if name.startswith(("fact", "bridge"))} == {
        *("fact_payment", "fact_rental", "bridge_film_actor", "bridge_film_category")
    }
    assert not {"dim_address", "dim_city", "dim_country", "dim_language"} & project.models.keys()

    ((customer,),) = source.sql("select customer_id from payment where payment_id = 1")
    source.sql(f"""
        insert into country values (99, 'Peru', now()); insert into city values (99, 'Lima', 99, now());
        insert into address values (99, 'Plaza 1', null, 99, null, null, now());
        update customer set address_id = 99, first_name = 'Ana' where customer_id = {customer};
        insert into payment values (99, {customer}, 1, null, 5, now() + interval '1 day');
    """)
    project.run().assert_sound()
    assert project.rows("""
        select payment_id, first_name, country = 'Peru' from star.fact_payment
        join star.dim_customer using (customer_key) where payment_id in (1, 99) order by 1
    """) == [(1, "Ana", False), (99, "Ana", True)]


def test_a_clinic_on_postgres(source, tmp_path):
    project = started("clinic", source.url, tmp_path)
    assert {name: how for name, how in project.started.tables.items() if how != "log"} == {"shop.page_views": "compare"}
    assert "REPLICA IDENTITY FULL" in project.comments
    roles = project.models["fact_appointments"]["dimensions"]
    assert roles["doctor_key"]["dimension"] == roles["referred_by_key"]["dimension"] == "dim_doctor"
    assert "insurer_address_city" in project.models["dim_patient"]["track"]
    assert project.tables["users"] == {"exclude": ["encrypted_password", "reset_password_token"]}


@pytest.mark.parametrize(("server", "shape"), [("mysql", "music"), ("mariadb", "traders")])
def test_on_mysql(server, shape, request, tmp_path):
    with MySQLSource(request.getfixturevalue(server), shape, tmp_path) as source:
        assert set(started(shape, source.url, tmp_path).started.tables.values()) == {"log"}


def test_on_sqlite_a_line_gets_its_headers_date_and_not_its_total(tmp_path):
    project = started("parts", f"sqlite:///{tmp_path}/parts.db", tmp_path)
    assert {"order_date_key", "ship_date_key"} <= project.models["fact_lineitem"]["dimensions"].keys()
    columns = project.pipeline.query("from star.fact_lineitem limit 0").column_names
    assert "orderstatus" in columns
    assert not any("totalprice" in column for column in columns)


def test_an_airframe_is_a_dimension_despite_its_date_and_a_defect_a_fact_despite_its_title(tmp_path):
    project = started("airline", f"sqlite:///{tmp_path}/airline.db", tmp_path)
    assert {"dim_airframe", "fact_defects", "fact_repairs", "fact_remarks"} <= project.models.keys()
    assert project.models["fact_status_changes"]["dimensions"]["changed_date_key"]["by"] == "changed_at"
    assert not {"fact_airframes", "dim_defect"} & project.models.keys()
    assert project.started.hidden == ["shop.passengers.passport_number"]


def test_a_fact_reaches_what_a_section_joins_and_a_salary_stays_with_its_earner(tmp_path):
    project = started("university", f"sqlite:///{tmp_path}/university.db", tmp_path)
    assert {"course_key", "term_key", "instructor_key"} <= project.models["fact_enrollment"]["dimensions"].keys()

    def having(word):
        return {name for name, model in project.pipeline.project.models.items() if word in (model.sql or "")}

    assert having("Salary") == {"dim_instructor", "dim_tutor"}
    assert "dim_section" not in having("HeadID")
