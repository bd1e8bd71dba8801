package MasterHA::Command::Ctl;
use MasterHA::Class;
extends 'MasterHA::Command';

use List::Util                 qw(first pairkeys);
use MasterHA::Config::Spelling qw(nearest);
use Module::Load               qw(load);

# masterha_ctl: hands the command line to a subcommand. Each is a class in Ctl/ that extends Ctl::Subcommand.

my @SUBCOMMANDS = (
    list       => 'MasterHA::Command::Ctl::List',
    status     => 'MasterHA::Command::Ctl::Status',
    check      => 'MasterHA::Command::Ctl::Check',
    switchover => 'MasterHA::Command::Ctl::Switchover',
    failover   => 'MasterHA::Command::Ctl::Failover',
    rejoin     => 'MasterHA::Command::Ctl::Rejoin',
    reload     => 'MasterHA::Command::Ctl::Reload',
    pause      => 'MasterHA::Command::Ctl::Pause',
    resume     => 'MasterHA::Command::Ctl::Resume',
    ack        => 'MasterHA::Command::Ctl::Ack',
    downtime   => 'MasterHA::Command::Ctl::Downtime',
    history    => 'MasterHA::Command::Ctl::History',
);
my %CLASS_OF = @SUBCOMMANDS;

sub main ( $class, @words ) {
    my $place = _place_of_subcommand(@words) // return $class->SUPER::main( grep { /\A--?[hv]/i } @words );
    my $name  = splice @words, $place, 1;
    return $class->SUPER::main('--help') if $name eq 'help';
    my $subcommand = $CLASS_OF{$name} // return $class->new( unknown => $name )->execute;
    load $subcommand;
    return $subcommand->main(@words);
}

has unknown => ( is => 'ro' );

sub has_log ($self) { return 0 }

sub run ($self) {
    my @names = pairkeys @SUBCOMMANDS;
    my $guess = defined $self->unknown && nearest( $self->unknown, @names );
    return $self->usage_error(
        'Say what to do: ' . join( ', ', @names ) . ( $guess ? ". Did you mean $guess?" : q{.} ) );
}

# The word after a flag without "=" may be that flag's value, as in "--reason status pause".
sub _place_of_subcommand (@words) {
    my @bare = grep { $words[$_]              !~ /\A-/ } keys @words;
    my @sure = grep { !$_ || $words[ $_ - 1 ] !~ /\A-[^=]*\z/ } @bare;
    return ( first { $CLASS_OF{ $words[$_] } || $words[$_] eq 'help' } @sure, @bare ) // $sure[0];
}

1;
