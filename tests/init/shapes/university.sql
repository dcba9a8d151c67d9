create table Faculty (FacultyID integer primary key, Name varchar(40));
create table Department (
    DeptCode varchar(20) primary key, Name varchar(40), FacultyID integer references Faculty (FacultyID),
    HeadID integer references Instructor (InstructorID)
);
create table Instructor (
    InstructorID integer primary key, FirstName varchar(40), LastName varchar(40), Salary numeric(10, 2),
    DeptCode varchar(20) references Department (DeptCode)
);
create table Tutor (TutorID integer primary key, FirstName varchar(40), LastName varchar(40), Salary numeric(10, 2));
create table Student (StudentID integer primary key, LastName varchar(40), TutorID integer references Tutor (TutorID));
create table Term (TermID integer primary key, Name varchar(20), StartDate date);
create table Course (
    CourseCode varchar(20) primary key, Title varchar(40), DeptCode varchar(20) references Department (DeptCode)
);
create table Section (
    SectionID integer primary key, CourseCode varchar(20) references Course (CourseCode),
    TermID integer references Term (TermID), InstructorID integer references Instructor (InstructorID), Days varchar(20)
);
create table Enrollment (
    EnrollmentID integer primary key, StudentID integer references Student (StudentID),
    SectionID integer references Section (SectionID), EnrolledAt timestamp, GradePoints numeric(5, 2)
);
create table Assessment (
    AssessmentID integer primary key, SectionID integer references Section (SectionID), Title varchar(40), DueDate date
);
create table Submission (
    AssessmentID integer references Assessment (AssessmentID), StudentID integer references Student (StudentID),
    SubmittedAt timestamp, Score integer, primary key (AssessmentID, StudentID)
);
