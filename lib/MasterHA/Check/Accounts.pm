package MasterHA::Check::Accounts;
use MasterHA::Class;

use List::Util                   qw(uniq);
use MasterHA::Check::StoredLogin qw(login_findings);
use MasterHA::Decision::Election;
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::Holdings;
use MasterHA::Error          qw(attempt error_text);
use MasterHA::Server::AtOnce qw(at_once map_at_once);
use MasterHA::Server::Quote  qw(quote_text);

# May our account do what a failover needs, and could the replicas log in to each possible new master?

use constant LONGEST_MYSQL_REPLICATION_PASSWORD => 32;

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',              required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology',   required => 1 );
has hosts    => ( is => 'ro', isa => 'MasterHA::Decision::HostHealth', required => 1 );

sub findings ($self) {
    my $topology = $self->topology;
    my $master   = $topology->master;

    # One that lets us in and then refuses our questions lacks a grant too.
    my @refusing = grep { $_->state eq 'refusing' && $self->cluster->server( $_->config )->is_connected }
        @{ $topology->snapshots };
    return at_once(
        sub () {
            map_at_once { $self->_checked( $_, \&_of_privileges ) } @refusing;
        },
        sub () { $master && $master->is_alive ? $self->_checked( $master, \&_of_master ) : () },
        sub () {
            map_at_once { $self->_checked( $_, \&_of_replica ) } $topology->replicas;
        },
    );
}

# Grants change while a manager runs, so this part is repeated then.
sub privilege_findings ($self) {
    my $master = $self->topology->master;
    return map { $self->_checked( $_, \&_of_privileges ) } $master->is_alive ? $master : (),
        map { $_->snapshot } $self->topology->replicas;
}

sub _checked ( $self, $server, $check ) {
    my @findings;
    my $error = attempt { @findings = $self->$check($server) } or return @findings;
    return finding( warning => 'accounts_unchecked', $server, error_text($error), 'Run the check again' );
}

sub _of_master ( $self, $master ) {
    return $self->_of_privileges($master), $self->_of_exempt_accounts($master);
}

sub _of_replica ( $self, $replica ) {
    my @findings = (
        $self->_of_privileges( $replica->snapshot ),
        $self->_of_replay($replica),
        $self->_of_stored_login($replica)
    );
    return @findings if $replica->config->no_master || !$replica->snapshot->has_binlog;
    return @findings, $self->_of_replication_account($replica) if $self->_accounts($replica)->can_see_accounts;
    return @findings,
        finding(
        note => 'accounts_hidden',
        $replica, 'its replication account was not checked', 'To have that done, grant SELECT ON mysql.*',
        commands => [ $self->_accounts($replica)->grant_statements('SELECT ON mysql.*') ]
        );
}

sub _accounts ( $self, $server ) {
    return $self->cluster->server( $server->config )->accounts;
}

# The grant is to be made on the master: on a replica it would be an errant transaction.
sub _of_privileges ( $self, $snapshot ) {
    my ( $accounts, $master ) = ( $self->_accounts($snapshot), $self->topology->master );
    my %facts = (
        has_answered   => $snapshot->is_alive,
        uses_semi_sync => $master && $master->is_on('rpl_semi_sync_master_enabled')
    );
    my @grants        = $accounts->missing_grants(%facts) or return;
    my @essentials    = $accounts->missing_essentials(%facts);
    my @commands      = $accounts->grant_statements(@grants);
    my $is_for_rejoin = !@essentials && "@grants" eq 'SUPER ON *.*';
    return finding(
        @essentials ? 'error' : 'warning',
        'missing_privileges',
        $snapshot,
        'the account ' . $snapshot->config->user . ' lacks ' . join( ', ', map { s/ ON [*][.][*]\z//r } @grants ),
        ( $accounts->has_idle_role ? 'Make its role the default one (SET DEFAULT ROLE), or run' : 'Run' )
            . " @commands on the master, then check again",
        commands => \@commands,
        effect   => $is_for_rejoin ? 'none' : $self->_effect_of_lacking( $snapshot, @essentials )
    );
}

# A replica that we may not stop drops out before the election. Any other lack shows only once it has won.
sub _effect_of_lacking ( $self, $snapshot, @essentials ) {
    my $topology = $self->topology;
    return 'none'     if !grep { $_->id eq $snapshot->id } $topology->replicas;
    return 'degrades' if !@essentials;
    my $holdings =
        MasterHA::Decision::Holdings->new( replicas => [ $topology->replicas ], uses_gtid => $topology->uses_gtid );
    my %excluded = map { $_->id => 'it cannot be stopped' }
        grep { !$self->_accounts($_)->can_stop_replication } $topology->replicas;
    my $winner =
        MasterHA::Decision::Election->new( holdings => $holdings, excluded => \%excluded, master_is_alive => 1 )
        ->winner;
    return !$winner || $winner->id eq $snapshot->id ? 'fails' : 'degrades';
}

sub _of_stored_login ( $self, $replica ) {
    my @sources = grep { $_->id ne $replica->id && !$_->config->no_master } $self->topology->replicas;
    return login_findings( $self->cluster, $replica, @sources );
}

sub _of_replay ( $self, $replica ) {
    return if !$replica->config->disable_log_bin && !$self->hosts->answer( $replica, 'check_place' )->{why};
    my $missing = join ', ', $self->_accounts($replica)->missing_for_replay or return;
    return finding(
        warning => 'cannot_replay',
        $replica,
        'events would be replayed there through mysqlbinlog, and the account '
            . $replica->config->user
            . " lacks $missing",
        'Grant it all privileges on that server', effect => 'degrades'
    );
}

sub _of_replication_account ( $self, $replica ) {
    my ( $config, $accounts ) = ( $replica->config, $self->_accounts($replica) );
    my $user    = $config->repl_user // $replica->channel->user;
    my @users   = uniq $user, defined $config->repl_password ? () : map { $_->channel->user } $self->topology->replicas;
    my @missing = grep { length && !$accounts->can_replicate($_) } @users;
    return $self->_of_replication_password( $replica, $user ) if !@missing;
    return map {
        finding(
            error => 'no_replication_account',
            $replica, "no account '$_' has REPLICATION SLAVE there, so no replica could follow it",
            'Create that account, or set no_master=1',
            effect   => 'degrades',
            commands => [ $self->_to_create( $replica, $_ ) ]
        )
    } @missing;
}

# On that replica alone, and unlogged: the master has the account, and a GRANT from there would break replication.
sub _to_create ( $self, $replica, $user ) {
    my $master   = $self->topology->master;
    my @accounts = $master->is_alive ? $self->_accounts($master)->replicating_names($user) : ();
    my $is_shut  = $replica->snapshot->is_on('super_read_only');
    return 'SET sql_log_bin=0;', $is_shut ? 'SET GLOBAL super_read_only=0;' : (), (
        map {
            ( "CREATE USER IF NOT EXISTS $_ IDENTIFIED BY <its password>;", "GRANT REPLICATION SLAVE ON *.* TO $_;" )
        } @accounts ? @accounts : quote_text($user)
        ),
        $is_shut ? 'SET GLOBAL super_read_only=1;' : (), 'SET sql_log_bin=1;';
}

sub _of_replication_password ( $self, $replica, $user ) {
    my $password = $replica->config->repl_password // return;
    my $cause =
        $replica->flavor eq 'mysql' && length $password > LONGEST_MYSQL_REPLICATION_PASSWORD
        ? 'repl_password is longer than the 32 bytes that MySQL takes for replication'
        : !( $self->_accounts($replica)->has_password( $user, $password ) // 1 )
        ? "repl_password is not the password of '$user' there"
        : return;
    return finding(
        warning => 'wrong_repl_password',
        $replica, "$cause, so no replica could follow it" . $replica->config->login_hint(qw(repl_user repl_password)),
        'Correct it, or leave repl_password out so that each replica keeps the login that it has', effect => 'degrades'
    );
}

sub _of_exempt_accounts ( $self, $master ) {
    return
           if !$master->config->fence
        || $master->dialect->has_read_only_levels
        || defined $master->variable('super_read_only');
    my $accounts = $self->_accounts($master);
    my @exempt   = $accounts->can_see_accounts ? @{ $accounts->read_only_exempt // [] } : () or return;
    return finding(
        note => 'fence_exempt_accounts',
        $master,
        'these accounts can write to a former master that replicates, and behind the fence if they ask for READ WRITE: '
            . join( ', ', @exempt ),
        'Let no application use them'
    );
}

1;
