package MasterHA::Server::Writable;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(now seconds_left);

our @EXPORT_OK = qw(are_writable);

# The cheapest way to ask servers, all at once, whether they take writes: the monitor does so every second.

# For each server, which must be connected: true, false, or undef if it does not say in time.
sub are_writable ( $seconds, @servers ) {
    my ( $deadline, @connections ) = ( now() + $seconds, map { $_->connection } @servers );
    for my $connection (@connections) {
        undef $connection if attempt { $connection->start_routine('SELECT @@GLOBAL.read_only AS read_only') };
    }
    return map { _answer( $_, $deadline ) } @connections;
}

sub _answer ( $connection, $deadline ) {
    my $row;
    attempt { ($row) = $connection->finish( seconds_left($deadline) ) } if $connection;
    return $row && !!( $row->{read_only} =~ /\A(?:0|OFF)\z/ );
}

1;
