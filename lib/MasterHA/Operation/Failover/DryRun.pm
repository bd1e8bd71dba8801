package MasterHA::Operation::Failover::DryRun;
use MasterHA::Class;

use MasterHA::Check::SignOfLife qw(sign_of_life);
use MasterHA::Error             qw(attempt error_text);
use MasterHA::Node::Position    qw(position_text);
use MasterHA::Operation::Failover::Candidate;
use MasterHA::Operation::Failover::Promotion;
use MasterHA::Operation::Failover::WritableReplicas;
use MasterHA::Routing::Vip;
use Types::Standard qw(ArrayRef);

# The dry run of a failover: the same survey, refusals and election, but no lock, no journal and no change.

has failover => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover',
    required => 1,
    handles  => [qw(cluster dead old_master preparation options)],
);
has _refusals => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

# After text: the config of the server that is elected, unless a failover is resumed.
has successor => ( is => 'rwp', isa => 'MasterHA::Config::Server' );

# After text.
sub is_refused ($self) {
    return !!@{ $self->_refusals };
}

sub text ($self) {
    my @steps;
    my $error = attempt { @steps = $self->_steps };
    push @{ $self->_refusals }, error_text($error) if $error;
    my $number = 0;
    return join q{}, 'Plan for the failover of ', $self->dead->label, ". Nothing is changed.\n\n", (
        map {
            sprintf "%2d. %s\n", ++$number, join "\n      ",
                map { $self->_plain($_) }
                @$_
        } @steps
        ),
        map { "\nThe real run would be refused: " . $self->_plain($_) . "\n" } @{ $self->_refusals };
}

# A server's error text may hold anything.
sub _plain ( $self, $text ) {
    return $self->cluster->log->masked($text) =~ tr/\x00-\x1f\x7f/ /r;
}

sub _steps ($self) {
    if ( my $journal = $self->preparation->find_journal ) {
        my $commit = $journal->get('commit');
        return [  'Resume the failover in '
                . $journal->path
                . ( $commit ? ", which has chosen $commit->{new_master}{label}." : '.' ) ];
    }
    my $topology  = $self->cluster->survey( $self->dead->id );
    my $preflight = $self->preparation->preflight($topology);
    my $life      = sign_of_life( $self->cluster, $self->dead, $topology );
    push @{ $self->_refusals }, $preflight->refusals, $life ? $self->dead->label . " is alive: $life." : (),
        map { $self->_busy_lock($_) } $topology->replicas;
    return if $topology->problems || $topology->master->id ne $self->dead->id;

    my $survivors = $self->preparation->draft($preflight);
    my %parts     = ( survivors => $survivors, old_master => $self->old_master );
    my $election =
        MasterHA::Operation::Failover::Candidate->new( %parts, requested => $self->options->{requested} )->elect;
    $self->_set_successor( $election->winner->config );
    my $promotion = MasterHA::Operation::Failover::Promotion->new(
        %parts,
        survivor => $survivors->survivor( $election->winner->id ),
        options  => $self->options
    );
    return $self->_before_election($promotion), _election($election), $self->_promotion($promotion),
        $self->_followers($promotion), $self->_ending($promotion);
}

sub _busy_lock ( $self, $replica ) {
    my $lock = $self->cluster->server( $replica->config )->failover_lock;
    return if !defined $lock->holder;
    return $replica->label . ': ' . $lock->holder_text . ' holds the failover lock, unless that ends in a few seconds.';
}

# Its removal, and its addition.
sub _vip_lines ( $self, $promotion ) {
    return MasterHA::Routing::Vip->new( cluster => $self->cluster )->describe( $self->dead, $promotion->config );
}

sub _before_election ( $self, $promotion ) {
    my ( $dead, $survivors, $is_reachable ) = ( $self->dead, $promotion->survivors, $self->old_master->is_reachable );
    my %call      = ( master => $dead, ssh_reachable => $is_reachable );
    my @stops     = map { _on( $_, $survivors->stop_statements($_) ) } $survivors->remaining;
    my @writable  = MasterHA::Operation::Failover::WritableReplicas->new( survivors => $survivors )->members;
    my $can_read  = $is_reachable && !$self->options->{skip_save_master_binlog};
    my @copies    = map { $_->hostname } $self->cluster->config->binlog_servers;
    my ($removal) = $self->_vip_lines($promotion);
    return (
        [ 'Take the failover lock on every replica, stop receiving, and pin the relay logs.', @stops ],
        @writable
        ? [
            'Keep the writable replicas read-only until the end.',
            map { _on( $_, $_->server->set_statement( read_only => 'ON' ) ) } @writable
            ]
        : (),
        !$removal ? ()
        : [ $is_reachable ? "$removal." : 'Its host cannot be reached over SSH, so it keeps the virtual IP.' ],
        $self->_hook( 'Withdraw the address.', ip_stop => %call ),
        [
              !$dead->fence  ? 'No fence: fence is off.'
            : !$is_reachable ? 'No fence: its host cannot be reached over SSH.'
            : 'Fence it: write '
                . ( $dead->fence_option_file // 'a fence file' )
                . ' on its host, and end its mysqld if there is one.'
        ],
        [
              $can_read ? 'Read its binlog past the furthest that any replica has received.'
            : @copies   ? 'Its binlog is not read.'
            :             'Its binlog is not read: commits that no replica has are lost.'
        ],
        $self->_hook( 'Shut it down.', shutdown => %call ),
        @copies
        ? [
              ( $can_read ? 'If its binlog could not be read, ask' : 'Ask' )
            . ' the binlog servers: '
                . join( ', ', @copies ) . '.'
            ]
        : (),
    );
}

sub _election ($election) {
    my $winner = $election->winner;
    my $read   = $winner->channel->read;
    return [ 'Elect ' . $winner->label . '.', map { $_->[0]->label . " is not elected: $_->[1]." } $election->losers ],
        [     'Let it apply its relay log'
            . ( $read ? ' up to ' . position_text($read) : q{} )
            . ', and feed it what it lacks. This is the commit point.' ];
}

sub _promotion ( $self, $promotion ) {
    my $survivor = $promotion->survivor;
    my ( undef, @addition ) = $self->_vip_lines($promotion);
    return (
        $promotion->keeps_channel ? ()
        : [ 'Reset its channel.', _on( $survivor, $survivor->replication->statement( RESET => 'ALL' ) ) ],
        $promotion->semi_sync->settings ? ['Attach its semi-sync replicas, and turn semi-sync on.'] : (),
        ( map { ["$_."] } @addition ),
        $self->_hook(
            'Activate the address.',
            ip_start => (
                master        => $self->dead,
                new_master    => $survivor->config,
                ssh_reachable => $self->old_master->is_reachable
            )
        ),
        $self->options->{skip_disable_read_only} ? ()
        : [ 'Open it for writes.', _on( $survivor, $survivor->server->set_statement( read_only => 'OFF' ) ) ],
    );
}

sub _followers ( $self, $promotion ) {
    my %left_behind = $self->_left_behind($promotion);
    my @statements  = map { _repointing( $promotion, $_ ) } $self->_movable($promotion);
    push @statements, "The position is the new master's present one; it moves on with the events that it is fed."
        if @statements && !$promotion->survivors->uses_gtid;
    return (
         !@statements                          ? ()
        : $self->options->{skip_change_master} ? ['Let the other replicas catch up, and leave them stopped.']
        : [ 'Let the other replicas catch up, and repoint them, in parallel.', @statements ],
        map      { [ 'Leave ' . $_->label . " behind, with exit code 10: $left_behind{ $_->id }." ] }
            grep { $left_behind{ $_->id } } $self->cluster->config->servers
    );
}

# By id: why.
sub _left_behind ( $self, $promotion ) {
    my @broken = grep { $_->channel->applier_error } $promotion->followers->members;
    return $promotion->survivors->absent,
        map { $_->id => 'its SQL thread stopped with ' . $_->channel->applier_error } @broken;
}

sub _movable ( $self, $promotion ) {
    my %left_behind = $self->_left_behind($promotion);
    return grep { !$left_behind{ $_->id } } $promotion->followers->members;
}

sub _repointing ( $promotion, $follower ) {
    my ( $attach, $replication ) = ( $promotion->attach, $follower->replication );
    my %changes = (
        $attach->login, %{ $attach->address( $follower->settings->{host} ) },
        $follower->own_settings,
        $follower->start_at( $promotion->survivors->uses_gtid, $promotion->survivor->snapshot->binlog_position )
    );
    $changes{password} = 'xxx' if defined $changes{password};
    return _on(
        $follower,
        $replication->statement( STOP => 'SQL_THREAD' ),
        $replication->change_statement(%changes),
        $replication->statement('START')
        ),
        $follower->settings->{delay}
        ? $follower->label . ' is left behind instead, if catching up would shorten its delay.'
        : ();
}

sub _ending ( $self, $promotion ) {
    my %report = (
        master     => $self->dead,
        new_master => $promotion->config,
        replicas   => [ map { $_->config } $self->_movable($promotion) ],
        subject    => q{},
        body       => q{}
    );
    return (
        $self->options->{remove_dead_master_conf}
        ? [ sprintf 'If all went well, take [%s] out of %s.', $self->dead->section, $self->cluster->config->path ]
        : (),
        $self->_hook( 'Report.', report => %report ),
    );
}

sub _hook ( $self, $purpose, $name, %call ) {
    my $line = $self->cluster->hooks->command_line( $name, %call ) // return;
    return [ $purpose, $line ];
}

sub _on ( $survivor, @statements ) {
    return map { $survivor->label . ": $_;" } @statements;
}

1;
