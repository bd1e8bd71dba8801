package Test::Cluster::Faults;
use v5.26;
use Moo::Role;
use experimental 'signatures';

use List::Util qw(first);
use Test::Cluster::Hold;
use Test::Cluster::Util qw(give_up wait_for);

sub can_partition ($self) { return $self->network->is_isolated ? 1 : 0 }

sub silence ( $self, $side ) {
    my $addresses = $self->_addresses($side);
    $self->network->drop( "ip saddr $addresses", "ip daddr $addresses" );
    return $self;
}

sub partition ( $self, $from, $to, %how ) {
    my ( $here, $there ) = map { $self->_addresses($_) } $from, $to;
    my @matches = ( "ip saddr $here ip daddr $there", $how{one_way} ? () : "ip saddr $there ip daddr $here" );
    @matches = map { ( "$_ tcp dport $how{port}", "$_ tcp sport $how{port}" ) } @matches if $how{port};
    @matches = map { "$_ numgen random mod 100 < $how{percent}" } @matches if ( $how{percent} // 100 ) < 100;
    $self->network->drop(@matches);
    return $self;
}

sub lose_packets ( $self, $from, $to, $percent ) {
    return $self->partition( $from, $to, percent => $percent );
}

sub heal ($self) {
    $self->network->heal;
    return $self->release( sort keys %{ $self->{holds} } );
}

sub _addresses ( $self, $side ) {
    give_up('Network faults need root: skip this test unless $cluster->can_partition') if !$self->can_partition;
    my @addresses = map { /\Adb/ ? $self->server($_)->ip : $self->network->address($_) } ref $side ? @$side : $side;
    return '{ ' . join( ', ', @addresses ) . ' }';
}

sub source_of ( $self, $name ) {
    my $replica = $self->server($name);
    return first { $replica->replicates_from($_) } $self->servers;
}

sub hold ( $self, @names ) {
    for my $name (@names) {
        if   ( $self->can_partition ) { $self->_starve($name) }
        else                          { $self->server($name)->stop_io_thread; $self->{holds}{$name} = undef }
    }
    return $self;
}

sub _starve ( $self, $name, %how ) {
    give_up("$name is already held") if $self->{holds}{$name};
    my $source = $self->source_of($name) // give_up("$name replicates from no server of the cluster");
    my $hold   = Test::Cluster::Hold->new( replica => $self->server($name), source => $source, %how );
    $source->after_crash->{$name} = sub { $hold->break_connection };
    return $self->{holds}{$name} = $hold;
}

sub release ( $self, @names ) {
    for my $name (@names) {
        my $server = $self->server($name);
        if ( my $hold = delete $self->{holds}{$name} ) {
            delete $hold->source->after_crash->{$name};
            $hold->release;
        }
        elsif ( $server->is_running && $server->replica_status ) { $server->start_io_thread }
    }
    return $self;
}

sub tear_relay_log ( $self, $name, %how ) {
    give_up('Tearing needs root: skip this test unless $cluster->can_partition') if !$self->can_partition;
    my $source  = $self->source_of($name);
    my $replica = $self->server($name)->wait_until_received($source);
    my $start   = $source->binlog_position;
    my $hold    = $self->_starve( $name, after_bytes => 100_000 );
    $how{write} ? $how{write}->() : $self->ledger->write( 1, on => $source->name, rows => 100, bytes => 4000 );
    wait_for "the stream of $name to stall", sub { $hold->has_bitten };

    my $read   = $replica->replica_status->{Read_Master_Log_Pos};
    my @events = $source->rows("SHOW BINLOG EVENTS IN '$start->{file}' FROM $start->{position}");

    # From MariaDB 11.4, End_log_pos is 0 inside a transaction.
    my $next   = first { $events[$_]{Pos} == $read } keys @events;
    my $latest = $next && $events[ $next - 1 ];
    give_up("The relay log of $name ends at $read, which is not inside a transaction")
        if !$latest || $latest->{Info} =~ /\ACOMMIT/;
    return $self;
}

1;
