package Test::WrongFeed;
use v5.26;
use warnings;
use experimental 'signatures';

# Loaded into a failover, it plants a fault: every replica is taken to have all events, and is fed nothing.

sub env () {
    return { PERL5OPT => '-I' . __FILE__ =~ s{/Test/WrongFeed[.]pm\z}{}r . ' -MTest::WrongFeed=plant' };
}

my $should_plant;

sub import ( $class, @words ) {
    return $should_plant = @words;
}

INIT {
    if ( $should_plant && $0 =~ /masterha_master_switch/ ) {
        require MasterHA::Recovery::BringUpToDate;
        no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
        *MasterHA::Recovery::BringUpToDate::run = sub ( $self, @ ) { $self->survivor->settle };
    }
}

1;
