-- A trading company: a name with a space, keys of text, and orders whose date may be NULL.
create table Categories (CategoryID int primary key, CategoryName varchar(20) not null, Description varchar(100));
create table Suppliers (SupplierID int primary key, CompanyName varchar(40) not null, ContactName varchar(30), City varchar(20), Country varchar(20));
create table Products (ProductID int primary key, ProductName varchar(40) not null, SupplierID int references Suppliers, CategoryID int references Categories, UnitPrice numeric(10,2), UnitsInStock int, Discontinued boolean not null);
create table Customers (CustomerID varchar(20) primary key, CompanyName varchar(40) not null, City varchar(20), Region varchar(20), Country varchar(20));
create table CustomerDemographics (CustomerTypeID varchar(20) primary key, CustomerDesc varchar(100));
create table CustomerCustomerDemo (CustomerID varchar(20) references Customers, CustomerTypeID varchar(20) references CustomerDemographics, primary key (CustomerID, CustomerTypeID));
create table Employees (EmployeeID int primary key, LastName varchar(20) not null, FirstName varchar(20) not null, Title varchar(30), HireDate date, City varchar(20), ReportsTo int references Employees);
create table Region (RegionID int primary key, RegionDescription varchar(50) not null);
create table Territories (TerritoryID varchar(20) primary key, TerritoryDescription varchar(50) not null, RegionID int not null references Region);
create table EmployeeTerritories (EmployeeID int references Employees, TerritoryID varchar(20) references Territories, primary key (EmployeeID, TerritoryID));
create table Shippers (ShipperID int primary key, CompanyName varchar(40) not null, Phone varchar(24));
create table Orders (OrderID int primary key, CustomerID varchar(20) references Customers, EmployeeID int references Employees, OrderDate date, RequiredDate date, ShippedDate date, ShipVia int references Shippers, Freight numeric(10,2), ShipName varchar(40), ShipCountry varchar(20));
create table "Order Details" (OrderID int references Orders, ProductID int references Products, UnitPrice numeric(10,2) not null, Quantity int not null, Discount numeric(6,2) not null, primary key (OrderID, ProductID));
