package Test::Cluster::Inspection;
use v5.26;
use Moo::Role;
use experimental 'signatures';

# The closing check of a test, and what to show when a test has failed.

use Test::Cluster::Util qw(eventually give_up);

# Perl 5.26's List::Util has no head and tail.
sub _first ( $count, @items ) { return splice @items, 0, $count }
sub _last  ( $count, @items ) { return reverse _first( $count, reverse @items ) }

sub is_intact ( $self, %expected ) {
    require Test::More;
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my $name     = delete $expected{name} // "the cluster is intact under $expected{master}";
    my @problems = $self->problems(%expected);
    $self->ledger->new_round;
    return Test::More::ok( !@problems, $name ) || Test::More::diag( join "\n", @problems ) && 0;
}

sub problems ( $self, %expected ) {
    my @unknown = grep { !/\A(?:master|replicas|sources|allow_loss|ignore_tables|timeout)\z/ } sort keys %expected;
    give_up("is_intact does not know @unknown") if @unknown;
    my $master   = $self->server( $expected{master} );
    my @replicas = map { $self->server($_) } ( $expected{replicas} // give_up('is_intact needs replicas') )->@*;
    my $seconds  = $expected{timeout} // 20;
    $self->ledger->stop;
    if ( my @down = grep { !$_->is_running } $master, @replicas ) {
        return map { $_->name . ' is not running' } @down;
    }

    my @problems = $master->is_writable ? () : $master->name . ' is read-only';
    push @problems, _channel_problem( $_, $self->server( $expected{sources}{ $_->name } // $master ), $seconds )
        for @replicas;
    push @problems, $self->_marker_problems( $master, \@replicas, $seconds ) if !@problems;
    return (
        @problems,
        $self->_ledger_problems( $expected{allow_loss}, $master, @replicas ),
        _checksum_problems( $expected{ignore_tables} // [], $master, @replicas )
    );
}

sub _channel_problem ( $replica, $source, $seconds ) {
    return $replica->name . ' does not replicate from ' . $source->name if !$replica->replicates_from($source);
    return () if eventually( sub { $replica->is_replicating }, $seconds );
    return $replica->name . ' is not replicating: ' . _threads($replica);
}

sub _threads ($server) {
    my $status = $server->replica_status // return 'no channel';
    my @shown  = qw(Master_Host Master_Port Slave_IO_Running Slave_SQL_Running Master_Log_File Read_Master_Log_Pos
        Relay_Master_Log_File Exec_Master_Log_Pos Last_IO_Error Last_SQL_Error);
    return join ', ', map { "$_=$status->{$_}" } grep { length $status->{$_} } @shown;
}

sub _marker_problems ( $self, $master, $replicas, $seconds ) {
    my $marker = 1_000_000 + ++$self->{markers};    # tests insert small ids, which may have arrived long ago
    $master->sql("INSERT INTO app.marker VALUES ($marker)");
    my @missed = grep {
        my $replica = $_;
        !eventually( sub { $replica->value("SELECT COUNT(*) FROM app.marker WHERE id = $marker") }, $seconds )
    } @$replicas;
    return map { 'a new row did not reach ' . $_->name . ': ' . _threads($_) } @missed;
}

sub _ledger_problems ( $self, $allow_loss, @survivors ) {
    my $verdict = $self->ledger->verdict(@survivors);
    $self->ledger->forgive( $verdict->{ids}{lost}->@* ) if $allow_loss;
    my @kinds = grep { $verdict->{$_} } $allow_loss ? () : 'lost', qw(duplicated partial overlaps);
    return map {
        "$_: $verdict->{$_} of $verdict->{acknowledged} acknowledged, such as " . join ' ', _first 5,
            $verdict->{ids}{$_}->@*
    } @kinds;
}

sub _checksum_problems ( $ignored, $master, @replicas ) {
    my $wanted = _checksums($master);
    my @problems;
    for my $replica (@replicas) {
        my $found  = _checksums($replica);
        my %tables = ( %$wanted, %$found );
        delete @tables{@$ignored};
        push @problems, map { "$_ differs between " . $master->name . ' and ' . $replica->name }
            grep { ( $wanted->{$_} // 'missing' ) ne ( $found->{$_} // 'missing' ) } sort keys %tables;
    }
    return @problems;
}

# A running manager keeps writing its pings to infra.
sub _checksums ($server) {
    my $dbh    = $server->dbh;
    my $tables = $dbh->selectall_arrayref( <<~'END' );
        SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'
        AND table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema', 'infra')
        END
    return { map { $dbh->selectrow_array( 'CHECKSUM TABLE ' . $dbh->quote_identifier(@$_) ) } @$tables };
}

sub diagnostics ($self) {
    my @parts =
        map { ( '--- ' . $_->name . ' (exit ' . ( $_->exit // 'pending' ) . ')', _last 120, split /\n/, $_->log ) }
        _last 3, $self->commands->@*;
    for my $server ( $self->servers ) {
        my $state =
            !$server->is_running ? 'down' : $server->is_frozen ? 'frozen' : eval { _threads($server) } // 'no answer';
        push @parts, '--- ' . $server->name . ": $state", _last 5, grep { /\[ERROR\]/ } split /\n/, $server->error_log;
    }
    return join "\n", @parts;
}

1;
