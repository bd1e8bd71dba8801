package MasterHA::Operation::Rebuild::Plan;
use MasterHA::Class;

use List::Util qw(uniq);
use MasterHA::Cluster::Mysqld;
use MasterHA::Config::Server;
use MasterHA::Decision::CopyFit qw(engines_kept_by misfits some_of);
use MasterHA::Error             qw(attempt fail);
use MasterHA::Fence::File;
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server;
use MasterHA::Server::Layout;
use MasterHA::State::Journal;
use Types::Standard qw(HashRef InstanceOf Maybe);

# Chooses the donor, and finds every reason to refuse a rebuild. It changes nothing.

use constant { HOST_SECONDS => 600, STUCK_SECONDS => 2 };

has target => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rebuild::Target',
    required => 1,
    handles  => [qw(cluster config label)]
);
has wanted_donor => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Config::Server'] ] );

# For the record.
has facts => ( is => 'rwp', isa => HashRef );

has _free_bytes => ( is => 'rw' );

sub check ($self) {
    my ( $target, $cluster ) = ( $self->target, $self->cluster );
    $target->host->open;
    my $decision = $target->look;
    $target->refuse( $decision->refusals );
    my ( $method, $channel ) = ( $decision->method, $target->rejoiner->channel_plan );
    my $donor = $self->_choose_donor( $decision, $channel );
    $cluster->host( $donor->config )->open;

    my ( $own_layout, $donor_layout ) = map { $self->_layout($_) } $decision->target, $donor;
    my ( $own, $theirs ) = map { $self->_examine( $_, $method ) } $own_layout, $donor_layout;
    $self->_free_bytes( $own->{free_bytes} );
    $target->refuse(
        misfits(
            method  => $method,
            servers => [ $cluster->config->servers ],
            target  => {
                %$own,
                $self->_next_start( $decision->target, $own->{identity} ),
                outer_engine_dirs => [ $own_layout->outer_engine_dirs ]
            },
            donor => { %$theirs, $self->_of_donor( $donor_layout, $method ) },
        )
    );
    $self->_set_facts(
        {
            id      => sprintf( '%d-%d', time, $$ ),
            server  => _named( $self->config ),
            master  => _named( $decision->master->config ),
            donor   => _named( $donor->config ),
            move    => $target->last_move_id,
            stem    => $decision->master->binlog_stem,
            method  => $method,
            channel => $channel,
            bytes   => $theirs->{data_bytes},
            socket  => $donor_layout->variables->{socket},
            %$own{qw(identity unit tools layout)},
            doubts => [
                uniq @{ $target->record->get('doubts') // [] },
                $self->_own_tables( $own_layout, $decision ),
                @{ $own->{strays} } ? 'its databases hold files of no table: ' . some_of( @{ $own->{strays} } ) : ()
            ],
            acknowledged => $decision->target->is_on('rpl_semi_sync_slave_enabled') ? 1 : 0,
            map { $_ => undef } qw(position gtids copied_at is_cleared),
        }
    );
    return $self;
}

sub headline ($self) {
    my $facts = $self->facts;
    return sprintf 'Rebuilding %s from %s%s by %s: %.0f MB, with %.0f MB free in %s.', $self->label,
        $facts->{donor}{label}, $facts->{donor}{id} eq $facts->{master}{id} ? ', the master,' : q{}, $facts->{method},
        $facts->{bytes} / 1e6, $self->_free_bytes / 1e6, $facts->{layout}{datadir};
}

sub text ($self) {
    my ( $facts, $extras, $number ) = ( $self->facts, $self->target->rejoiner->extras( saves => 0 ), 0 );
    my $mysqld = MasterHA::Cluster::Mysqld->new( unit => $facts->{unit}, map { $_ => $self->$_ } qw(cluster config) );
    my @doubts = ( @{ $facts->{doubts} }, $extras->{doubt} // () );
    my @steps  = (
        'Stop it from receiving, and leave it out of failovers.',
        $extras->{count} ? 'Save its extra transactions in ' . $self->target->state->path('diverged') . '.'   : (),
        $facts->{method} eq 'clone' ? 'Install the clone plugin on it and on the donor, where it is missing.' : (),
        'Copy the data of the donor, beside its own.',
        'Stop its mysqld: ' . $mysqld->shown_command('stop'),
        'Put the copy in the place of its data, binlogs and relay logs.',
        'Start it read-only: ' . $mysqld->shown_command('start'),
        "Attach it to $facts->{master}{label}, and let it catch up.",
        @doubts ? 'Keep its old data, because ' . join( '; and ', @doubts ) . '.' : 'Delete its old data.',
    );
    return join q{}, map { "$_\n" } $self->headline, @{ $extras->{lines} }, q{},
        map { sprintf '%2d. %s', ++$number, $_ } @steps;
}

sub _choose_donor ( $self, $first_look, $channel ) {
    my %unfit;
    for my $snapshot ( grep { $_->id ne $self->config->id } $first_look->topology->alive ) {
        $unfit{ $snapshot->id } =
            'its parallel applier leaves no exact position in a clone. Set replica_preserve_commit_order'
            if $first_look->method eq 'clone'
            && !$channel->{gtid}
            && $snapshot->id ne $first_look->master->id
            && !$self->_layout($snapshot)->keeps_exact_position;
    }
    my $why = $self->_why_not_from_master( $first_look->master );
    $unfit{ $first_look->master->id } = $why if defined $why;
    my $decision = %unfit ? $self->target->look( unfit => \%unfit ) : $first_look;
    my $topology = $decision->topology;
    my @tried    = $self->wanted_donor ? $topology->snapshot( $self->wanted_donor->id ) : @{ $topology->snapshots };
    my %is_tried = map { $_->id => 1 } @tried;
    my ($donor)  = grep { $is_tried{ $_->id } } $decision->donors;
    return $donor if $donor;
    fail(
        join( "\n",
            $self->label . ' cannot be rebuilt, for want of a donor:',
            map      { $_->label . ': ' . $decision->objection($_) . '.' }
                grep { @tried == 1 || $_->id ne $self->config->id } @tried ),
        kind => 'refused'
    );
}

sub _layout ( $self, $snapshot ) {
    return MasterHA::Server::Layout->new(
        server   => $self->cluster->server( $snapshot->config ),
        snapshot => $snapshot
    );
}

sub _examine ( $self, $layout, $method ) {
    my ( $snapshot, $config ) = ( $layout->snapshot, $layout->snapshot->config );
    my $found = $self->cluster->host($config)->call(
        examine_server => {
            ( map { $_ => $snapshot->variable($_) } qw(port pid_file) ),
            layout      => $layout->for_node,
            client_port => $layout->client_port,
            bindir      => $config->client_bindir,
            files_dir   => $layout->variables->{secure_file_priv},
            takes_clone => $method eq 'clone' && $config->id eq $self->config->id ? 1 : 0,
            wants_tools => $method eq 'mariadb-backup'                            ? 1 : 0,
        },
        timeout => HOST_SECONDS
    );
    return { %$found, config => $config, formats => $layout->formats, outer_files => [ $layout->outer_files ] };
}

sub _next_start ( $self, $snapshot, $identity ) {
    my $file  = MasterHA::Fence::File->new( snapshot => $snapshot, map { $_ => $self->$_ } qw(cluster config) );
    my $found = $self->target->host->call( check_fence => { $file->arguments, identity => $identity } );
    return if $found->{effective} && $found->{file};
    return (
        why_writable => $found->{starts_read_only} ? undef : join( '; ', @{ $found->{problems} } ),
        runs_events  => ( $snapshot->variable('event_scheduler') // q{} ) eq 'ON',
    );
}

# The server gets the donor's accounts, and what ours may not do would show only after the restart.
sub _of_donor ( $self, $layout, $method ) {
    my ( $server,   @engines ) = ( $layout->server,   engines_kept_by($method) );
    my ( $accounts, @events )  = ( $server->accounts, $server->events->enabled );
    return (
        lacks => [
            ( grep { /\A(?:REFERENCES|SUPER)\z/ } $accounts->missing_extras ),
            $accounts->can_see_events ? () : 'EVENT'
        ],
        events_denied => $server->events->why_denied(@events),
        lost_tables   => [ @engines ? $layout->tables_outside(@engines) : () ],
        has_events    => scalar @events,
        takes_login   => $self->_takes_login( $server->config ),
    );
}

sub _takes_login ( $self, $donor ) {
    my %login = map { $_ => $self->config->$_ } qw(user password);
    return !!1 if !grep { $donor->$_ ne $login{$_} } keys %login;
    my $config = MasterHA::Config::Server->new(
        own => { %{ $donor->own }, %login },
        map { $_ => $donor->$_ } qw(section inherited)
    );
    return !
        attempt { MasterHA::Server->new( config => $config->set_addresses( $donor->ip, $donor->ssh_ip ) )->connect };
}

# No log need show them, so the old data may be their only copy.
sub _own_tables ( $self, $layout, $decision ) {
    return 'our account may not list its tables'
        if grep { $_ eq 'REFERENCES' } $layout->server->accounts->missing_extras;
    my %is_shared = map  { $_ => 1 } $self->_layout( $decision->master )->tables;
    my @own       = grep { !$is_shared{$_} } $layout->tables;
    return @own ? 'the master lacks its tables ' . some_of(@own) : ();
}

sub _named ($config) {
    return { map { $_ => $config->$_ } qw(id label hostname ip port section) };
}

sub _why_not_from_master ( $self, $master ) {
    my @ids = $self->_unlogged_xa($master);
    return 'a copy would lose the XA transactions that it has inherited. End them first: ' . join '; ', @ids if @ids;
    return undef if !$master->is_on('rpl_semi_sync_master_enabled') || !$self->_are_commits_stuck($master);
    return 'its commits wait for semi-sync, and so would a copy. Turn semi-sync off there until a replica is back';
}

# A wait that has only just begun looks like any other, so it is watched.
sub _are_commits_stuck ( $self, $master ) {
    my $server = $self->cluster->server( $master->config );
    my $before = $server->semi_sync->status;
    my $moves  = sub () {
        my $now = $server->semi_sync->status;
        return !$now->{waiting} || $now->{acknowledged} != $before->{acknowledged};
    };
    return !wait_until( STUCK_SECONDS, $moves ) && $server->sessions->longest_semi_sync_wait >= STUCK_SECONDS;
}

sub _unlogged_xa ( $self, $master ) {
    return if !$master->forgets_xa;
    my %is_inherited = map { $_ => 1 } MasterHA::State::Journal->inherited_xa( $self->cluster->state ) or return;
    return grep { $is_inherited{$_} } $self->cluster->server( $master->config )->xa->prepared;
}

1;
