package Test::Cluster::Ledger;
use v5.26;
use Moo;
use experimental 'signatures';

# The clients' side of the story: which transactions were acknowledged, by whom and when.

use List::Util          qw(first);
use Test::Cluster::Util qw(checkout give_up now slurp wait_for);
use Test::Cluster::Verdict;
use Test::Cluster::Writer;

use constant IDS_PER_WRITER => 1_000_000_000;

has [qw(servers clients)] => ( is => 'ro', required => 1 );

sub _record ($self) { return $self->clients->dir . '/acknowledged' }

sub _server ( $self, $name ) {
    return ref $name ? $name : ( first { $_->name eq $name } $self->servers->@* )
        // give_up("There is no server '$name'");
}

sub start ( $self, %how ) {
    my %job =
        ( rows => 3, bytes => 16, interval => 0.02, poll => 0.02, seconds => 180, record => $self->_record, %how );
    my @servers = map { $self->_server($_) } ( delete $job{on} // $self->servers )->@*;
    my $count   = delete $job{writers} // 1;
    my $wait    = delete $job{wait}    // 1;
    my $before  = $self->acknowledged;
    my @writers = map { $self->_spawn_writer( $_, %job ) } (@servers) x $count;
    push $self->{writers}->@*, @writers;
    $_->wait_for_log(qr/ready/) for @writers;
    return $self if !$wait;
    wait_for 'the first acknowledged write', sub { $self->acknowledged > $before };
    return $self;
}

sub _spawn_writer ( $self, $server, %job ) {
    return ( delete $job{beside} ? $server->host : $self->clients )->spawn_on_network(
        $^X, '-I' . checkout() . '/t/lib', '-MTest::Cluster::Writer', '-e', 'Test::Cluster::Writer::main(@ARGV)', %job,
        server   => $server->name,
        ip       => $server->ip,
        port     => $server->port,
        first_id => ++$self->{writer_count} * IDS_PER_WRITER,
        { env => { LEDGER_PASSWORD => $server->passwords->{app} } }
    );
}

sub stop ($self) {
    $_->kill for ( delete $self->{writers} // [] )->@*;
    return $self;
}

sub write ( $self, $count = 1, %how ) {
    my $server = $self->_server( delete $how{on} // $self->_only_writable );
    my %job    = ( rows => 3, bytes => 16, %how, server => $server->name, record => $self->_record );
    my $dbh    = $server->connect('app');
    my @ids    = map { ++$self->{last_id} } 1 .. $count;
    Test::Cluster::Writer::commit( $dbh, $_, \%job ) for @ids;
    return @ids;
}

sub _only_writable ($self) {
    my @names = map { $_->name } grep { $_->is_running && !$_->is_frozen && $_->is_writable } $self->servers->@*;
    return $names[0] if @names == 1;
    return give_up("Writable servers: (@names). Choose one with write( N, on => NAME )");
}

sub acknowledgements ($self) {
    my @fields = qw(id server sent time);
    my @lines  = slurp( $self->_record ) =~ /(.+)\n/g;
    my @acks   = sort { $a->{time} <=> $b->{time} } map { _named( \@fields, split ' ' ) } @lines;
    return @acks;
}

sub _named ( $names, @values ) {
    return { map { $_ => shift @values } @$names };
}

sub acknowledged ( $self, $server = undef ) {
    my $name = defined $server ? $self->_server($server)->name : '\w+';
    return scalar( () = slurp( $self->_record ) =~ /^\d+ $name /mg );
}

sub wait_for_writes ( $self, $count, %how ) {
    my $goal = $self->acknowledged( $how{on} ) + $count;
    wait_for "$count more acknowledged writes", sub { $self->acknowledged( $how{on} ) >= $goal }, $how{timeout} // 30;
    return $self;
}

sub new_round ($self) {
    push $self->{rounds}->@*, now();
    return $self;
}

# For when the table has been emptied.
sub clear ($self) {
    unlink $self->_record;
    delete $self->@{qw(rounds forgiven)};
    return $self;
}

sub forgive ( $self, @ids ) {
    $self->{forgiven}{$_} = 1 for @ids;
    return $self;
}

sub verdict ( $self, @survivors ) {
    give_up('A verdict needs at least one survivor') if !@survivors;
    my @acks = $self->acknowledgements;
    my $sql =
        'SELECT id, COUNT(*) AS stored_rows, COUNT(DISTINCT part) AS found, MAX(parts) AS parts FROM app.ledger GROUP BY id';
    my @contents = map { $self->_server($_)->dbh->selectall_hashref( $sql, 'id' ) } @survivors;
    return Test::Cluster::Verdict::judge( \@acks, \@contents, $self->{rounds} // [], $self->{forgiven} // {} );
}

1;
