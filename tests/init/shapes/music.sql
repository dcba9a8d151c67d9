-- A music store: names in capitals, a header with lines, and a hierarchy of employees.
create table Artist (ArtistId int primary key, Name varchar(120));
create table Album (AlbumId int primary key, Title varchar(160) not null, ArtistId int not null references Artist);
create table Genre (GenreId int primary key, Name varchar(120));
create table MediaType (MediaTypeId int primary key, Name varchar(120));
create table Track (TrackId int primary key, Name varchar(200) not null, AlbumId int references Album, MediaTypeId int not null references MediaType, GenreId int references Genre, Composer varchar(220), Milliseconds int not null, UnitPrice numeric(10,2) not null);
create table Playlist (PlaylistId int primary key, Name varchar(120));
create table PlaylistTrack (PlaylistId int references Playlist, TrackId int references Track, primary key (PlaylistId, TrackId));
create table Employee (EmployeeId int primary key, LastName varchar(20) not null, FirstName varchar(20) not null, Title varchar(30), ReportsTo int references Employee, BirthDate timestamp, HireDate timestamp, City varchar(40), Country varchar(40));
create table Customer (CustomerId int primary key, FirstName varchar(40) not null, LastName varchar(20) not null, Company varchar(80), City varchar(40), Country varchar(40), Email varchar(60) not null, SupportRepId int references Employee);
create table Invoice (InvoiceId int primary key, CustomerId int not null references Customer, InvoiceDate timestamp not null, BillingCity varchar(40), BillingCountry varchar(40), Total numeric(10,2) not null);
create table InvoiceLine (InvoiceLineId int primary key, InvoiceId int not null references Invoice, TrackId int not null references Track, UnitPrice numeric(10,2) not null, Quantity int not null);
