package MasterHA::Check::Accounts;
use MasterHA::Class;

use List::Util                  qw(uniq);
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt error_text);
use MasterHA::Server::Accounts;
use Types::Standard qw(InstanceOf);

# May our account do what a failover needs, and could the replicas log in to each possible new master?

use constant LONGEST_MYSQL_REPLICATION_PASSWORD => 32;

has cluster  => ( is => 'ro', isa => InstanceOf ['MasterHA::Cluster'],              required => 1 );
has topology => ( is => 'ro', isa => InstanceOf ['MasterHA::Decision::Topology'],   required => 1 );
has hosts    => ( is => 'ro', isa => InstanceOf ['MasterHA::Decision::HostHealth'], required => 1 );

sub findings ($self) {
    my ( $master, @replicas ) = ( $self->topology->master, $self->topology->replicas );
    my @findings;
    for my $server ( $master->is_alive ? $master : (), @replicas ) {
        my $error =
            attempt { push @findings, $server == $master ? $self->_of_master($master) : $self->_of_replica($server) };
        push @findings, finding( warning => 'accounts_unchecked', $server, error_text($error), 'Run the check again' )
            if $error;
    }
    return @findings;
}

sub _of_master ( $self, $master ) {
    return $self->_of_privileges($master), $self->_of_exempt_accounts($master);
}

sub _of_replica ( $self, $replica ) {
    my @findings = ( $self->_of_privileges($replica), $self->_of_replay($replica) );
    return @findings if $replica->config->no_master || !$replica->snapshot->has_binlog;
    return @findings, $self->_of_replication_account($replica) if $self->_accounts($replica)->can_see_accounts;
    return @findings,
        finding(
        note => 'accounts_hidden',
        $replica, 'its replication account was not checked', 'To have that done, grant SELECT ON mysql.*'
        );
}

sub _accounts ( $self, $server ) {
    return MasterHA::Server::Accounts->new( server => $self->cluster->server( $server->config ) );
}

# Only a warning: roles and proxies can grant what SHOW GRANTS does not show.
sub _of_privileges ( $self, $server ) {
    my $missing = join ', ', $self->_accounts($server)->missing_privileges or return;
    return finding(
        warning => 'missing_privileges',
        $server,                                       'the account ' . $server->config->user . " lacks $missing",
        'Grant that, or a failover may stop part way', effect => 'degrades'
    );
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
    my @missing = grep { !$accounts->can_replicate($_) } @users;
    return $self->_of_replication_password( $replica, $user ) if !@missing;
    return map {
        finding(
            error => 'no_replication_account',
            $replica, "no account '$_' has REPLICATION SLAVE there, so no replica could follow it",
            'Create that account, or set no_master=1', effect => 'degrades'
        )
    } @missing;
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
        $replica, "$cause, so no replica could follow it",
        'Correct it, or leave repl_password out so that each replica keeps the login that it has', effect => 'degrades'
    );
}

sub _of_exempt_accounts ( $self, $master ) {
    return if !defined $master->config->fence_option_file || defined $master->variable('super_read_only');
    my $accounts = $self->_accounts($master);
    my @exempt   = $accounts->can_see_accounts ? @{ $accounts->read_only_exempt // [] } : () or return;
    return finding(
        note => 'fence_exempt_accounts',
        $master, 'behind the fence, these accounts could still write: ' . join( ', ', @exempt ),
        'Let no application use them'
    );
}

1;
