package MasterHA::Node;
use v5.26;
use warnings;

our $VERSION = '1.1';

1;
