package Test::Faults::Clients;
use v5.26;
use Moo;
use experimental 'signatures';

# One round's clients: for each server one by TCP, which the network can cut off, and one through its socket.

use Test::Cluster::Util qw(checkout slurp);

use constant { IDS_PER_ROUND => 100_000_000, FIELDS => [qw(id server sent time kind user route)] };

has [qw(stage round)] => ( is => 'ro', required => 1 );
has process           => ( is => 'rwp' );
has _acks             => ( is => 'ro', default => sub { [] } );
has _read             => ( is => 'rw', default => 0 );

sub record ($self) { return $self->stage->cluster->dir . '/acknowledged.' . $self->round }

sub start ($self) {
    my ( $stage, $cluster ) = ( $self->stage, $self->stage->cluster );
    my @routes = map {
        (
            $_->name . '=host=' . $_->ip . ';port=' . $_->port,
            $_->name . '=mysql_socket=' . $_->local_path( $_->socket )
        )
    } $stage->servers;
    return $self->_set_process(
        $cluster->ledger->clients->spawn_on_network(
            $^X,                                 '-I' . checkout() . '/t/lib',
            '-MTest::Faults::Client',            '-e',
            'Test::Faults::Client::main(@ARGV)', $self->record,
            $self->round * IDS_PER_ROUND,        $cluster->build,
            $stage->setup->choice('xa'),         @routes,
            { env => { LEDGER_PASSWORD => $cluster->password('app') } }
        )
    );
}

sub stop ($self) {
    return $self->process && $self->process->kill;
}

sub acks ($self) {
    return $self->_acks if ( -s $self->record // 0 ) <= $self->_read;
    my ($lines) = substr( slurp( $self->record ), $self->_read ) =~ /\A(.*\n|)/s;
    $self->_read( $self->_read + length $lines );
    for my $line ( split /\n/, $lines ) {
        my %ack;
        @ack{ FIELDS->@* } = split ' ', $line;
        push $self->_acks->@*, \%ack;
    }
    return $self->_acks;
}

# The servers that have acknowledged a commit which was asked for after $time.
sub writers_since ( $self, $time ) {
    my %has_written;
    for my $ack ( reverse $self->acks->@* ) {
        last                               if $ack->{time} < $time;
        $has_written{ $ack->{server} } = 1 if $ack->{sent} >= $time;
    }
    return \%has_written;
}

1;
