package MasterHA::Operation::Switchover::Preflight;
use MasterHA::Class;

use List::Util qw(uniq);
use MasterHA::Cluster::Repoint;
use MasterHA::Check::BinlogEnd   qw(reset_findings);
use MasterHA::Check::StoredLogin qw(login_findings);
use MasterHA::Check::Xa;
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::Switchover;
use MasterHA::Error qw(attempt error_kind fail);
use MasterHA::Operation::Switchover::Member;
use MasterHA::Server::Activity;
use MasterHA::Server::AtOnce qw(at_once map_at_once);
use MasterHA::Server::ConnectedReplicas;
use MasterHA::Server::Filters qw(global_filters);
use MasterHA::Server::SemiSync;
use MasterHA::State::BinlogAlarm;
use MasterHA::State::Journal;
use Types::Standard qw(ArrayRef Bool HashRef);

# One look at the cluster, which changes nothing: every reason to refuse, and the journal to open if there is none.

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',            required => 1, handles => ['log'] );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1, handles => ['master'] );
has options  => ( is => 'ro', isa => HashRef, required => 1 );
has locks    => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Locks', required => 1 );
has decision => (
    is      => 'lazy',
    isa     => 'MasterHA::Decision::Switchover',
    handles => [qw(is_moot moot_text successor)]
);

# A mere check sends no DDL, not even the harmless one that finds a BACKUP STAGE.
has is_for_real => ( is => 'ro', isa => Bool, default => 0 );

has [qw(_unlisted _moving_events)] => ( is => 'lazy', isa => ArrayRef );
has _xa_check                      => ( is => 'lazy', isa => 'MasterHA::Check::Xa', from => [qw(cluster topology)] );
has findings                       => ( is => 'lazy', isa => ArrayRef );

sub refusals ($self) {
    return map { $_->text } grep { $_->is_error } @{ $self->findings };
}

sub require_consent ($self) {
    my @refusals = $self->refusals or return $self;
    fail( join( "\n", 'The switchover is refused, and nothing was changed:', @refusals ), kind => 'check' );
}

sub warnings ($self) {
    return map { $_->text } grep { $_->severity eq 'warning' } @{ $self->findings };
}

sub log_warnings ($self) {
    $self->log->warning($_) for $self->warnings;
    return $self;
}

sub draft_journal ($self) {
    my ( $topology, $decision, $new ) = ( $self->topology, $self->decision, $self->successor );
    my $old    = $self->master;
    my $member = 'MasterHA::Operation::Switchover::Member';
    my $attach = MasterHA::Cluster::Repoint->new(
        cluster    => $self->cluster,
        source     => $new->config,
        old_source => $old->config
    );
    my $semi_sync = $decision->semi_sync;
    $semi_sync->{settings} = MasterHA::Server::SemiSync->settings_in( delete $semi_sync->{model} ) if $semi_sync;
    my %used = map { $_->id => $_->channel->source_host } $decision->followers;
    $used{ $old->id } = $new->channel->source_host if $decision->old_master_follows;
    return MasterHA::State::Journal->draft(
        $self->cluster->state, 'switchover',
        old_master               => { map { $_ => $old->config->$_ } qw(id label hostname ip port section) },
        old_origin               => $member->origin_of_master( $old, $decision ),
        chosen                   => $new->id,
        flavor                   => $old->flavor,
        uses_gtid                => $topology->uses_gtid ? 1 : 0,
        orig_master_is_new_slave => $self->options->{orig_master_is_new_slave},
        semi_sync                => $semi_sync,
        unlisted_replicas        => $self->_unlisted,
        replicas                 => { map { $_->id => $member->origin_of_replica($_) } $topology->replicas },
        addresses                => { map { $_     => $attach->address( $used{$_} ) } keys %used },
    );
}

sub _build_decision ($self) {
    return MasterHA::Decision::Switchover->new(
        xa_damaged => [ defined $self->options->{requested} ? () : $self->_xa_check->damaged_ids ],
        map { $_ => $self->$_ } qw(topology options)
    );
}

sub _build_findings ($self) {
    my $decision = $self->decision;
    my @findings = $decision->cluster_findings;
    return \@findings if !$self->master || !$self->master->is_alive;
    push @findings, $self->_of_binlog;
    return [ @findings, $self->locks->findings( $self->topology ) ] if !$self->successor;
    my %of_xa = $self->_facts_of_xa;
    my ( $of_locks, $of_accounts, %facts ) = at_once(
        sub () { [ $self->locks->findings( $self->topology ) ] },
        sub () { [ $self->_of_accounts ] },
        sub () { $self->_facts }
    );
    push @findings, @$of_locks, $decision->findings( %of_xa, %facts, $self->_facts_of_events ), @$of_accounts;
    return [ @findings, $self->_of_xa_damage, $self->_of_stored_logins, $self->_of_vip ];
}

# Once the replicas have gone on from a reset binlog, only the manager's alarm shows what they have skipped.
sub _of_binlog ($self) {
    my ( $master, $alarm ) = ( $self->master, MasterHA::State::BinlogAlarm->new( state => $self->cluster->state ) );
    return $alarm->is_raised ? $alarm->finding_for( $master, 'the manager has seen its binlog reset or stopped' ) : (),
        reset_findings( error => $self->_server($master), $self->topology );
}

sub _facts ($self) {
    my ( $old, $new ) = map { MasterHA::Server::Activity->new( server => $self->_server($_) ) } $self->master,
        $self->successor;
    my $has_scheduler = $self->master->is_on('event_scheduler');
    return at_once(
        sub () { unlisted_replicas => $self->_unlisted },
        sub () { old_statements    => [ $old->statements ] },
        sub () { old_transactions  => [ $old->write_transactions ] },
        sub () { new_statements    => [ $new->statements ] },
        sub () { old_filters       => $self->decision->old_master_follows ? global_filters( $old->server ) : undef },
        sub () {
            old_events => [ map { $_->{name} } @{ $self->_moving_events } ];
        },
        sub () { events_are_hidden => $has_scheduler && !$old->server->accounts->can_see_events },
        sub () { instance_locks    => { map_at_once { $_->id => $self->_locks_on($_) } $self->topology->alive } },
    );
}

# This may wait, so it comes before the other facts. Nobody is blocked meanwhile.
sub _facts_of_xa ($self) {
    my ( $xa, @lasting ) = $self->_server( $self->master )->xa;
    my $error = attempt { @lasting = $xa->lasting( $self->options->{max_write_block} ) };
    die $error if $error && ( error_kind($error) ne 'sql' || $error->number != $xa->XAER_RMERR );
    return prepared_xa => \@lasting, xa_is_hidden => !!$error;
}

# Only the master shows such damage, so once the replica had its place nothing would tell of it any more.
sub _of_xa_damage ($self) {
    return map { _as_error($_) } grep { $_->is_alarm } $self->_xa_check->findings_of( $self->successor->snapshot );
}

sub _as_error ($finding) {
    return MasterHA::Decision::Finding->new( %{ $finding->as_hash }, severity => 'error' );
}

sub _locks_on ( $self, $snapshot ) {
    my $blockers = $self->_server($snapshot)->blockers;
    return [ $blockers->instance_locks( may_try_ddl => $self->is_for_real ) ];
}

sub _build__unlisted ($self) {
    my ( $cluster, $master ) = ( $self->cluster, $self->_server( $self->master ) );
    my $replicas = MasterHA::Server::ConnectedReplicas->new( server => $master );
    return [ $replicas->unlisted( [ $cluster->config->servers ], $cluster->server_ids ) ];
}

sub _build__moving_events ($self) {
    return [ $self->_server( $self->master )->events->enabled ];
}

sub _facts_of_events ($self) {
    my ( $old, $new ) = map { $self->_server($_)->events } $self->master, $self->successor;
    my @moving = @{ $self->_moving_events };
    my @there  = @moving ? $new->all : ();
    return (
        new_events        => [ map { $_->{name} } @there ],
        old_events_denied => $old->why_denied(@moving),
        new_events_denied => $new->why_denied( @moving, grep { $_->{is_enabled} } @there ),
    );
}

sub _of_accounts ($self) {
    my ( $decision, $new ) = ( $self->decision, $self->successor );
    my $accounts = $self->_server($new)->accounts;
    my $password = $new->config->repl_password;
    my @channels =
        ( ( map { $_->channel } $decision->followers ), $decision->old_master_follows ? $decision->old_channel : () );
    return if !@channels;

    my @users = defined $password ? $new->config->repl_user
        // $new->channel->user : uniq map { $_ ? $_->user : () } @channels;
    my @problems =
        map { "no account '$_' has REPLICATION SLAVE there" } grep { !( $accounts->can_replicate($_) // 1 ) } @users;
    push @problems, "repl_password is not the password of '@users' there"
        if !@problems && defined $password && !( $accounts->has_password( @users, $password ) // 1 );
    return map {
        finding(
            error => 'no_replication_login',
            $new, "$_, so no replica could follow it", 'Correct the account, or repl_user and repl_password'
        )
    } @problems;
}

sub _of_stored_logins ($self) {
    return map { login_findings( $self->cluster, $_, $self->successor ) } $self->decision->followers;
}

sub _of_vip ($self) {
    my @configs = map { $_->config } $self->master, $self->successor;
    return if !defined $configs[0]->master_vip;
    require MasterHA::Routing::Vip;
    $self->cluster->log_in_everywhere;
    my %is_involved = map { $_->label => 1 } @configs;
    my @findings    = MasterHA::Routing::Vip->new( cluster => $self->cluster )->findings( $self->topology );
    return map { $_->code eq 'vip_unchecked' ? _as_error($_) : $_ }
        grep { $is_involved{ $_->host } || $_->code =~ /misplaced|own_address/ } @findings;
}

sub _server ( $self, $snapshot ) {
    return $self->cluster->server( $snapshot->config );
}

1;
