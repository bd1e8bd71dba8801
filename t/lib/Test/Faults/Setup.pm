package Test::Faults::Setup;
use v5.26;
use Moo;
use experimental 'signatures';

# The cluster that a seed chooses. The choices are the same on every build; one that a build lacks is left out there.

use Test::Faults::Dice;

use constant { ROUNDS => 10, DEFAULT_PING_INTERVAL => 3 };

has [qw(seed round)] => ( is => 'ro', required => 1 );
has choices          => ( is => 'lazy' );

# A set-up lasts for ROUNDS rounds.
sub number ($self) { return int( ( $self->round - 1 ) / ROUNDS ) }

sub _build_choices ($self) {
    my $dice   = Test::Faults::Dice->new( seed => join '/', 'set-up', $self->seed, $self->number );
    my %chosen = (
        servers            => $dice->weighted( 2 => 3, 3 => 7, 4 => 3, 5 => 1 ),
        tier               => $dice->chance(50),
        semi_sync          => $dice->weighted( 0 => 4, lossless => 5, timed => 1 ),
        parallel_workers   => $dice->one_of( 0, 4 ),
        binlog_format      => $dice->weighted( ROW => 4, MIXED => 1, STATEMENT => 1 ),
        log_slave_updates  => $dice->chance(80),
        relay_log_recovery => $dice->chance(60),
        compression        => $dice->chance(25),
        checksums          => $dice->chance(85),
        channel            => $dice->weighted( q{} => 4, east => 1, "k\xc3\xa4se" => 1 ),
        heartbeat          => $dice->chance(35),
        gtid_only          => $dice->chance(25),
        tls                => $dice->chance(10),
        xa                 => $dice->chance(35),
        hooks              => $dice->chance(40),
        clocks             => $dice->chance(20),
        ignore_fail        => $dice->chance(20),
        ping_interval      => $dice->weighted( 0.3 => 15, 0.5 => 3, 1 => 1, 0 => 1 ),
    );
    $chosen{tier}              = 0 if $chosen{servers} < 4;
    $chosen{log_slave_updates} = 1 if $chosen{tier};
    return \%chosen;
}

sub choice        ( $self, $name ) { return $self->choices->{$name} }
sub ping_interval ($self)          { return $self->choice('ping_interval') || DEFAULT_PING_INTERVAL }

sub names ($self) {
    return map { "db$_" } 1 .. $self->choice('servers');
}

# The last server replicates from the one before it.
sub tier ($self) { return $self->choice('tier') ? ( $self->names )[ -1, -2 ] : () }

sub voters ($self) { return $self->choice('servers') - ( $self->choice('tier') ? 2 : 1 ) }

sub candidate_count ($self) { return $self->choice('servers') - ( $self->choice('tier') ? 3 : 1 ) }

sub text ($self) {
    my $chosen = $self->choices;
    return join ' ', map { "$_=$chosen->{$_}" } grep { $chosen->{$_} } sort keys %$chosen;
}

# For Test::Cluster->new.
sub cluster_arguments ( $self, $build ) {
    my ( $chosen, undef, @replicas ) = ( $self->choices, $self->names );

    # Over TLS, MySQL 5.7.20 misses semi-sync ACKs within seconds, with no fault and no manager.
    my $would_hang = $build->name eq 'mysql-5.7' && $chosen->{semi_sync};
    return (
        $chosen->%{qw(servers parallel_workers binlog_format log_slave_updates compression checksums)},
        tls               => $chosen->{tls} && !$would_hang,
        channel           => $chosen->{channel} || undef,
        semi_sync         => !!$chosen->{semi_sync},
        semi_sync_timeout => $chosen->{semi_sync} eq 'timed' ? 1000 : undef,
        sources           => { $self->tier },
        options           => { $self->_server_options($build) },
        server_options    => { map { $_ => { $build->is_mariadb ? () : ( super_read_only => 1 ) } } @replicas },
    );
}

# Each server is as safe against its own crash as its relay_log_recovery allows.
sub _server_options ( $self, $build ) {
    my ( $source, $replica ) = $build->is_modern ? qw(source replica) : qw(master slave);
    my $recovers = $self->choice('relay_log_recovery');
    return (
        max_binlog_size          => '1M',
        relay_log_recovery       => $recovers,
        "${replica}_net_timeout" => 4,
        $recovers                   ? () : ( sync_relay_log => 1, "sync_${source}_info" => 1 ),
        $build->name eq 'mysql-5.7' ? ( map { ( "${_}_info_repository" => 'TABLE' ) } qw(master relay_log) ) : (),
    );
}

# For a server's change_source.
sub channel_options ( $self, $build, $has_gtids ) {
    my $is_gtid_only =
        $self->choice('gtid_only') && $has_gtids && $build->is_modern && $self->choice('binlog_format') eq 'ROW';
    return (
        $self->choice('heartbeat') ? ( master_heartbeat_period => 1 )                 : (),
        $is_gtid_only              ? ( require_row_format      => 1, gtid_only => 1 ) : (),
    );
}

# For the cluster's write_config: only what describes the topology.
sub server_sections ($self) {
    my %sections;
    if ( my ( $lower, $relay ) = $self->tier ) {
        %sections = ( $lower => { multi_tier_slave => 1, no_master => 1 }, $relay => { no_master => 1 } );
    }
    $sections{ ( $self->names )[-1] }{ignore_fail} = 1 if $self->choice('ignore_fail');
    return %sections;
}

1;
